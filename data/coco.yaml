# Real photographs: COCO val2017, about 1 GB to download. Its captions give notebook 09 its groups.
parameters:
  data: coco
