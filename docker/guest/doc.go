// Package guest tests pmemkit on what a Linux kernel takes for persistent memory: an NVDIMM that
// QEMU emulates. It needs what docker/run needs, and PMDK:
//
//	go test -count=1 -v -tags=guest ./docker/guest
//
// The tests here run on the host. They boot each configuration, run the tests of package inside
// there under both back ends, and cut the power under the workload of package powercut.
package guest
