// Package inside holds the tests that run in the emulated machine, as root. Package guest builds
// them, with the inguest tag, and says which configuration each needs.
package inside
