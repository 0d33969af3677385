// Built beside gopher.go, it adds the kinds that go through C. An external linker then links it.
package main

// void c_outer(int calls_back);
import "C"

//go:noinline
func foreign() {
	C.c_outer(0)
}

//go:noinline
func roundTrip() {
	C.c_outer(1)
}

//export calledBack
func calledBack() {
	plain()
}

func init() {
	kinds["foreign"] = foreign
	kinds["roundTrip"] = roundTrip
}
