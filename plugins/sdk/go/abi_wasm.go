// The component model's canonical ABI: how values lie in memory while they pass to and from the host.
//
// A Go struct of these types has the layout of the WIT record with the same fields in the same order.

package berth

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unsafe"
)

type list[T any] struct {
	address uint32
	length  uint32
}

type text = list[byte]

type option[T any] struct {
	isSet bool
	value T
}

type pair[K, V any] struct {
	key   K
	value V
}

// variant is also a result, whose cases are ok and then err. P is as large as the largest case, and
// as aligned as the most aligned one.
type variant[P any] struct {
	tag     uint8
	payload P
}

const (
	caseOK uint8 = iota
	caseErr
)

// words has no padding, which Go would not copy, and so can hold the bytes of any case.
type words interface {
	uint64 | [2]uint32 | changePayload
}

// changePayload is as large as the largest case of a change.
type changePayload = [5]uint32

func newVariant[P words, T any](tag uint8, payload T) variant[P] {
	made := variant[P]{tag: tag}
	*(*T)(unsafe.Pointer(&made.payload)) = payload
	return made
}

func payloadOf[T any, P words](own *variant[P]) T {
	return *(*T)(unsafe.Pointer(&own.payload))
}

// arena holds one call's arguments and its answer, where the garbage collector leaves them alone.
var arena struct {
	blocks [][]uint64
	// used counts words of the last block.
	used int
	// isSpent is whether its call has returned. The host has read the answer by the next one.
	isSpent bool
}

const blockWords = 16 << 10

func allocate(bytes uintptr) uint32 {
	reuseSpentArena()
	length := max(1, int(bytes+7)/8)
	if len(arena.blocks) == 0 || arena.used+length > len(arena.blocks[len(arena.blocks)-1]) {
		arena.blocks = append(arena.blocks, make([]uint64, max(length, blockWords)))
		arena.used = 0
	}
	start := &arena.blocks[len(arena.blocks)-1][arena.used]
	arena.used += length
	return uint32(uintptr(unsafe.Pointer(start)))
}

func reuseSpentArena() {
	if arena.isSpent {
		arena.blocks = slices.Delete(arena.blocks, 0, max(0, len(arena.blocks)-1))
		arena.used, arena.isSpent = 0, false
	}
}

//go:wasmexport cabi_realloc
func reallocate(old, oldBytes, alignment, bytes uint32) uint32 {
	address := allocate(uintptr(bytes))
	if oldBytes > 0 {
		copy(text{address, bytes}.items(), text{old, oldBytes}.items())
	}
	return address
}

func at[T any](address uint32) *T {
	return (*T)(unsafe.Add(nil, address))
}

// items is valid only during the call.
func (own list[T]) items() []T {
	if own.length == 0 {
		return nil
	}
	return unsafe.Slice(at[T](own.address), own.length)
}

func newList[T any](length int) list[T] {
	var item T
	return list[T]{allocate(uintptr(length) * unsafe.Sizeof(item)), uint32(length)}
}

// answer puts a value where the host can read it after the call.
func answer[T any](value T) uint32 {
	place := newList[T](1)
	place.items()[0] = value
	return place.address
}

func readList[W, T any](own list[W], read func(W) T) []T {
	if own.length == 0 {
		return nil
	}
	all := make([]T, own.length)
	for index, item := range own.items() {
		all[index] = read(item)
	}
	return all
}

func writeList[T, W any](all []T, write func(T) W) list[W] {
	made := newList[W](len(all))
	for index, item := range all {
		made.items()[index] = write(item)
	}
	return made
}

func copyOf[T any](all []T) list[T] {
	made := newList[T](len(all))
	copy(made.items(), all)
	return made
}

func readMap[W, T any](own list[pair[text, W]], read func(W) T) map[string]T {
	if own.length == 0 {
		return nil
	}
	all := make(map[string]T, own.length)
	for _, entry := range own.items() {
		all[readText(entry.key)] = read(entry.value)
	}
	return all
}

func readOption[W, T any](own option[W], read func(W) T) T {
	if !own.isSet {
		var none T
		return none
	}
	return read(own.value)
}

func same[T any](value T) T {
	return value
}

func pointerTo[T any](value T) *T {
	return &value
}

func readText(own text) string {
	return string(own.items())
}

func readBytes(own text) []byte {
	return slices.Clone(own.items())
}

// writeText replaces what is not UTF-8, on which the host would trap.
func writeText(own string) text {
	return copyOf([]byte(strings.ToValidUTF8(own, "\uFFFD")))
}

func readIndex(own uint32) int {
	return int(own)
}

func readOptionalIndex(own option[uint32]) *int {
	return readOption(own, func(index uint32) *int { return pointerTo(int(index)) })
}

func writeIndices(all []int) list[uint32] {
	return writeList(all, func(index int) uint32 { return uint32(index) })
}

func readCount(own uint64) int64 {
	return int64(min(own, math.MaxInt64))
}

func readTime(milliseconds uint64) time.Time {
	return time.UnixMilli(readCount(milliseconds)).UTC()
}

func readDuration(milliseconds uint64) time.Duration {
	return time.Duration(min(milliseconds, math.MaxInt64/uint64(time.Millisecond))) * time.Millisecond
}

func writeDuration(own time.Duration) uint64 {
	return uint64(max(0, own.Milliseconds()))
}

type wireAmounts = list[pair[text, uint64]]

func readAmounts(own wireAmounts) Amounts {
	return readMap(own, readCount)
}

func writeAmounts(own Amounts) wireAmounts {
	return writeList(slices.Sorted(maps.Keys(own)), func(name string) pair[text, uint64] {
		return pair[text, uint64]{writeText(name), uint64(own[name])}
	})
}

type wireLabels = list[pair[text, text]]

func readLabels(own wireLabels) map[string]string {
	return readMap(own, readText)
}
