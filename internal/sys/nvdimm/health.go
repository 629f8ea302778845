package nvdimm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pmemkit/pmem/internal/sys/dax"
)

// dimmDrivers name the directories in which a DIMM's driver puts its attributes.
var dimmDrivers = []string{"nfit", "papr", "cxl"}

// healthOf adds up the regions under a device. What one of them does not tell is unknown for all.
func healthOf(device dax.Node) Health {
	var regions []dax.Node
	for _, leaf := range device.Leaves() {
		regions = append(regions, leaf.Region())
	}
	if len(regions) == 0 || slices.Contains(regions, "") {
		health := Unknown
		if device.IsDAX() {
			health.NUMANode = int(number(device.Attribute("numa_node")))
		}
		return health
	}

	var ids []string
	var dimms []dax.Node
	var numaNodes []int64
	for _, region := range regions {
		own := dimmsOf(region)
		dimms = append(dimms, own...)
		ids = append(ids, identify(region, own)...)
		numaNodes = append(numaNodes, number(region.Attribute("numa_node")))
	}
	health := Unknown
	if !slices.Contains(ids, "") {
		// The kernel's numbering may change from one boot to the next.
		health.ID = strings.Join(distinct(ids), ",")
	}
	health.UnsafeShutdowns = unsafeShutdowns(distinct(dimms))
	if slices.Min(numaNodes) == slices.Max(numaNodes) {
		health.NUMANode = int(numaNodes[0])
	}
	return health
}

// dimmsOf returns at least one node, and an empty one for each DIMM that is not known.
func dimmsOf(region dax.Node) []dax.Node {
	dimms := make([]dax.Node, max(1, number(region.Attribute("mappings"))))
	for i := range dimms {
		// A mapping reads "nmem0,offset,length,position".
		if name, _, ok := strings.Cut(region.Attribute(fmt.Sprint("mapping", i)), ","); ok {
			dimms[i] = dax.Node(region.Parent().Path(name))
		}
	}
	return dimms
}

// identify returns the ids of a region's DIMMs. PAPR gives them none, but derives the region's cookie from one.
func identify(region dax.Node, dimms []dax.Node) []string {
	var ids []string
	for _, dimm := range dimms {
		id := dimmAttribute(dimm, "id")
		if id == "" {
			return []string{region.Attribute("set_cookie")}
		}
		ids = append(ids, id)
	}
	return ids
}

func unsafeShutdowns(dimms []dax.Node) (sum int64) {
	for _, dimm := range dimms {
		count := number(dimmAttribute(dimm, "dirty_shutdown"))
		if count < 0 {
			return -1
		}
		sum += count
	}
	return sum
}

func dimmAttribute(dimm dax.Node, name string) string {
	for _, driver := range dimmDrivers {
		if value := dimm.Attribute(driver + "/" + name); value != "" {
			return value
		}
	}
	return ""
}

// number returns -1 for anything but a decimal or hexadecimal number that is not negative.
func number(text string) int64 {
	n, err := strconv.ParseUint(text, 0, 63)
	if err != nil {
		return -1
	}
	return int64(n)
}

func distinct[T ~string](list []T) []T { return slices.Compact(slices.Sorted(slices.Values(list))) }
