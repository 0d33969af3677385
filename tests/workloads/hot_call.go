// hot and cold are both too large to be inlined, unless a profile shows that a call is worth it.
package main

func hot(value uint64) uint64 {
	value = value*6364136223846793005 + value>>7 ^ uint64(1)
	value = value*6364136223846793007 + value>>8 ^ uint64(2)
	value = value*6364136223846793009 + value>>9 ^ uint64(3)
	value = value*6364136223846793011 + value>>10 ^ uint64(4)
	value = value*6364136223846793013 + value>>11 ^ uint64(5)
	value = value*6364136223846793015 + value>>12 ^ uint64(6)
	value = value*6364136223846793017 + value>>13 ^ uint64(7)
	value = value*6364136223846793019 + value>>14 ^ uint64(8)
	value = value*6364136223846793021 + value>>15 ^ uint64(9)
	value = value*6364136223846793023 + value>>16 ^ uint64(10)
	return value
}

func cold(value uint64) uint64 {
	value = value*6364136223846793105 + value>>7 ^ uint64(1)
	value = value*6364136223846793107 + value>>8 ^ uint64(2)
	value = value*6364136223846793109 + value>>9 ^ uint64(3)
	value = value*6364136223846793111 + value>>10 ^ uint64(4)
	value = value*6364136223846793113 + value>>11 ^ uint64(5)
	value = value*6364136223846793115 + value>>12 ^ uint64(6)
	value = value*6364136223846793117 + value>>13 ^ uint64(7)
	value = value*6364136223846793119 + value>>14 ^ uint64(8)
	value = value*6364136223846793121 + value>>15 ^ uint64(9)
	value = value*6364136223846793123 + value>>16 ^ uint64(10)
	return value
}

func main() {
	value := cold(1)
	for i := 0; i < 30000000; i++ {
		value = hot(value)
	}
	println(value)
}
