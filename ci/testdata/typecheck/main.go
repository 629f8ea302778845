// Typecheck checks the types of the named packages and their tests from source, for GOOS and GOARCH.
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// listed is what go list says of a package.
type listed struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
	DepOnly         bool
}

var (
	positions = token.NewFileSet()
	checked   = map[string]*types.Package{"unsafe": types.Unsafe}
)

func main() {
	log.SetFlags(0)
	list := exec.Command("go", append([]string{"list", "-deps", "-test", "-json"}, os.Args[1:]...)...)
	list.Stderr = os.Stderr
	output, err := list.Output()
	if err != nil {
		log.Fatal(err)
	}
	if len(output) == 0 {
		log.Fatal("no package matches")
	}
	// Each package comes after those that it imports.
	for packages := json.NewDecoder(bytes.NewReader(output)); packages.More(); {
		var p listed
		if err := packages.Decode(&p); err != nil {
			log.Fatal(err)
		}
		if err := p.check(); err != nil {
			log.Fatal(err)
		}
	}
}

func (p listed) check() error {
	generatedMain := strings.HasSuffix(p.ImportPath, ".test")
	if generatedMain || p.ImportPath == "unsafe" {
		return nil
	}
	var files []*ast.File
	for _, name := range p.GoFiles {
		file, err := parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	var faults []error
	config := types.Config{
		Importer:         p,
		IgnoreFuncBodies: p.DepOnly,
		Sizes:            types.SizesFor("gc", build.Default.GOARCH),
		Error:            func(err error) { faults = append(faults, err) },
	}
	checked[p.ImportPath], _ = config.Check(p.ImportPath, positions, files, nil) // faults has every error
	return errors.Join(faults...)
}

// Import returns the package that p means by a path.
func (p listed) Import(path string) (*types.Package, error) {
	imported := checked[cmp.Or(p.ImportMap[path], path)]
	if imported == nil {
		return nil, errors.New("go list did not name it")
	}
	return imported, nil
}
