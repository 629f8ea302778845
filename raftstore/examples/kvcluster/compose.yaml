# Three nodes, each with its own volume. See README.md.

x-node: &node
  build:
    context: ../../..
    dockerfile: raftstore/examples/kvcluster/Dockerfile
    args: [BASE, GOPROXY] # from the environment, if they are set
  read_only: true
  cap_drop: [ALL]

x-peers: &peers -peers=node1=node1:8000:7000,node2=node2:8000:7000,node3=node3:8000:7000

services:
  node1:
    <<: *node
    command: [-id=node1, -bind=0.0.0.0, *peers]
    ports: ["127.0.0.1:${KVCLUSTER_PORT1-8001}:8000"]
    volumes: ["data1:/data"]
  node2:
    <<: *node
    command: [-id=node2, -bind=0.0.0.0, *peers]
    ports: ["127.0.0.1:${KVCLUSTER_PORT2-8002}:8000"]
    volumes: ["data2:/data"]
  node3:
    <<: *node
    command: [-id=node3, -bind=0.0.0.0, *peers]
    ports: ["127.0.0.1:${KVCLUSTER_PORT3-8003}:8000"]
    volumes: ["data3:/data"]

volumes:
  data1:
  data2:
  data3:
