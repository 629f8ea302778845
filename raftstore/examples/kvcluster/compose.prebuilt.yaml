# Goes after compose.yaml, to run the binary in prebuilt/ and compile nothing. See README.md.

x-node: &node
  build:
    context: prebuilt
    dockerfile: Dockerfile

services:
  node1: *node
  node2: *node
  node3: *node
