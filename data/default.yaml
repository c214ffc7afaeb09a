# The notebooks' own defaults: ResNet-18 on the demo, a teaching set that is generated on your machine.
parameters: {}
