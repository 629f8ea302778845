module github.com/pmemkit/pmem/sqlitevfs

go 1.26.0

require (
	github.com/ncruces/go-sqlite3 v0.38.0
	github.com/pmemkit/pmem v0.0.0-20270102054010-d4a6369cacea
	github.com/stretchr/testify v1.12.1
	golang.org/x/sys v0.50.0
)

require (
	github.com/ncruces/go-sqlite3-wasm/v6 v6.7.35401 // indirect
	github.com/ncruces/julianday v1.0.0 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/crypto v0.59.0 // indirect
	lukechampine.com/adiantum v1.1.1 // indirect
)

// Importers ignore this, and get the commit named above or a later one.
replace github.com/pmemkit/pmem => ../
