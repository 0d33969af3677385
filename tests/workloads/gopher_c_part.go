// The C of gopher_in_c.go, which cannot define any, since it exports a function.
package main

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
#include "spin.h"

void calledBack(void);

// It takes the registers that hold Go's goroutine and frame pointer.
NOINLINE void c_leaf(void)
{
#if defined(__x86_64__)
	__asm__ volatile("mov $1, %%ebp; mov $1, %%r14d" : : : "rbp", "r14");
#endif
	spin(2000000);
}

void c_outer(int calls_back)
{
	calls_back ? calledBack() : c_leaf();
	__asm__ volatile(""); // so that neither is a tail call
}
*/
import "C"
