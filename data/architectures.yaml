# Notebook 06 with two more networks: a supervised transformer, and a ResNet-50 trained as DETR's backbone on COCO.
only: ["06"]
parameters:
  models:
    - resnet18.a1_in1k
    - resnet50.a1_in1k
    - hf:facebook/detr-resnet-50
    - hf:facebook/dinov2-small
    - hf:google/vit-base-patch16-224
