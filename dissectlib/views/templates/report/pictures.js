// Photographs with a region lit.
const unitMasks = (unit) => data.pictures.units[layer().place][unit.unit];

function heatVeil(digits) {
  const veil = new ImageData(14, 14);
  [...digits].forEach((digit, i) => veil.data.set([10, 10, 14, 204 * (1 - digit / 9)], 4 * i));
  return veil;
}

function maskVeil(runs) {
  const [height, width] = data.pictures.shape, on = new Uint8Array(width * height), veil = new ImageData(width, height);
  let start = 0;
  runs.split(" ").forEach((length, place) => on.fill(place % 2, start, start += Number(length)));
  const pixels = new Uint32Array(veil.data.buffer);
  const [outline, shade] = new Uint32Array(new Uint8Array([255, 226, 61, 255, 10, 10, 14, 165]).buffer);
  for (let y = 0, i = 0; y < height; y++) for (let x = 0; x < width; x++, i++) {
    const edge = (x > 0 && on[i - 1]) || (x < width - 1 && on[i + 1]) || (y > 0 && on[i - width]) || (y < height - 1 && on[i + width]);
    if (!on[i]) pixels[i] = edge ? outline : shade;
  }
  return veil;
}

function tile(image, mask, alt) {
  const box = make("span", { className: "tile" });
  box.style.aspectRatio = data.pictures.ratio;
  // After the next frame, so that pictures never hold up a control's answer.
  requestAnimationFrame(() => setTimeout(() => {
    if (!box.isConnected) return;
    const veil = mask[0] === "~" ? heatVeil(mask.slice(1)) : maskVeil(mask);
    const canvas = make("canvas", { width: veil.width, height: veil.height });
    canvas.getContext("2d").putImageData(veil, 0, 0);
    box.append(make("img", { src: `data:image/webp;base64,${data.pictures.images[image].webp}`, alt }), canvas);
  }));
  return box;
}
