module github.com/pmemkit/pmem/etcdraft

go 1.26.0

require (
	github.com/anishathalye/porcupine v1.3.1
	github.com/pmemkit/pmem v0.0.0-20270102054010-d4a6369cacea
	github.com/stretchr/testify v1.12.1
	go.etcd.io/raft/v3 v3.7.0
	google.golang.org/protobuf v1.36.11
	pgregory.net/rapid v1.3.0
)

require (
	github.com/klauspost/compress v1.20.5 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sys v0.47.0 // indirect
)

// Importers ignore this, and get the commit named above or a later one.
replace github.com/pmemkit/pmem => ../
