# Broden from its five sources, unpacked under data/. Remove those that you lack, and add your own.
size: 224
min_images: 10
min_coverage: 0.5
sources:
  - {format: ade20k, root: ../ADE20K_2016_07_26}
  - {format: pascal-context, root: ../pascal/context, images: ../pascal/VOC2010/JPEGImages, parts: ../pascal/part/Annotations_Part}
  - {format: opensurfaces, root: ../opensurfaces}
  - {format: dtd, root: ../dtd}
