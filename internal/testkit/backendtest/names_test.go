package backendtest

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/fallback"
	"github.com/pmemkit/pmem/libpmem"
	"github.com/pmemkit/pmem/raw"
)

// exports describes each exported name in the files that match pattern, whatever their build tags.
// passedOn has, for each name, the selectors in its declaration.
func exports(t *testing.T, pattern string) (described map[string]string, passedOn map[string][]string) {
	files, err := filepath.Glob(filepath.Join("../../..", pattern))
	require.NoError(t, err)
	described, passedOn = map[string]string{}, map[string][]string{}
	add := func(name *ast.Ident, description string, decl ast.Node) {
		if !name.IsExported() {
			return
		}
		described[name.Name] = description
		for n := range ast.Preorder(decl) {
			if selector, ok := n.(*ast.SelectorExpr); ok {
				passedOn[name.Name] = append(passedOn[name.Name], types.ExprString(selector))
			}
		}
	}
	for _, file := range files {
		if strings.HasSuffix(file, "_test.go") {
			continue
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		ast.Inspect(parsed, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.FuncDecl:
				if n.Recv == nil {
					add(n.Name, types.ExprString(n.Type), n)
				}
				return false
			case *ast.TypeSpec:
				add(n.Name, "type", n)
			case *ast.ValueSpec:
				for _, name := range n.Names {
					add(name, "value", n)
				}
			}
			return true
		})
	}
	return described, passedOn
}

func TestThePackagesExportTheSame(t *testing.T) {
	want, _ := exports(t, "libpmem/*.go")
	require.Equal(t, "func(b []byte) error", want["DeepPersist"])
	got, _ := exports(t, "fallback/*.go")
	assert.Equal(t, want, got)

	for _, backend := range []string{"fallback", "libpmem"} {
		got, passedOn := exports(t, "raw/"+backend+".go")
		assert.Contains(t, got, "Backend")
		delete(got, "Backend")
		assert.Equal(t, want, got, backend)
		for name := range want {
			assert.Contains(t, passedOn[name], backend+"."+name)
		}
	}
}

// shape describes a type by its kind, fields and methods.
func shape[T any]() (parts []string) {
	typ := reflect.TypeFor[T]()
	parts = append(parts, typ.Kind().String())
	for i := 0; typ.Kind() == reflect.Struct && i < typ.NumField(); i++ {
		parts = append(parts, fmt.Sprint(typ.Field(i).Name, typ.Field(i).Type))
	}
	pointer := reflect.New(typ)
	for i := range pointer.NumMethod() {
		parts = append(parts, fmt.Sprint(pointer.Type().Method(i).Name, pointer.Method(i).Type()))
	}
	return parts
}

func TestTypesAndConstantsAgree(t *testing.T) {
	assert.Equal(t, shape[libpmem.Error](), shape[fallback.Error]())
	assert.Equal(t, shape[libpmem.MapFlags](), shape[fallback.MapFlags]())
	assert.Equal(t, shape[libpmem.MemFlags](), shape[fallback.MemFlags]())
	assert.Equal(t,
		fmt.Sprint(libpmem.MajorVersion, libpmem.MinorVersion, libpmem.FileCreate, libpmem.FileExcl, libpmem.FileSparse, libpmem.FileTmpfile,
			libpmem.MemNodrain, libpmem.MemNontemporal, libpmem.MemTemporal, libpmem.MemWC, libpmem.MemWB, libpmem.MemNoflush),
		fmt.Sprint(fallback.MajorVersion, fallback.MinorVersion, fallback.FileCreate, fallback.FileExcl, fallback.FileSparse, fallback.FileTmpfile,
			fallback.MemNodrain, fallback.MemNontemporal, fallback.MemTemporal, fallback.MemWC, fallback.MemWB, fallback.MemNoflush))
	assert.True(t, raw.Available)
	assert.Equal(t, raw.Backend, map[bool]string{false: "fallback", true: "libpmem"}[libpmem.Available])
}
