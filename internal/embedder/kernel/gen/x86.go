package main

import (
	"fmt"
	"math"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// isa is an x86 vector extension. Kernels that differ only in width are written once on it.
type isa struct {
	name     string
	lanes    int // float32 values in a register
	tileRows int // rows of a product that fit in the registers, two vectors wide
}

var (
	avx512 = isa{name: "AVX512", lanes: 16, tileRows: 12}
	avx2   = isa{name: "AVX2", lanes: 8, tileRows: 6}
)

type vec = reg.VecVirtual

func (s isa) bytes() int { return 4 * s.lanes }

func (s isa) vec() vec {
	if s == avx512 {
		return ZMM()
	}
	return YMM()
}

func (s isa) function(name, signature string) {
	TEXT(name+s.name, NOSPLIT, signature)
	Pragma("noescape")
}

func (s isa) zero() vec {
	v := s.vec()
	VXORPS(v, v, v)
	return v
}

func (s isa) load(m Mem) vec {
	v := s.vec()
	VMOVUPS(m, v)
	return v
}

func (s isa) broadcast(from Op) vec {
	v := s.vec()
	VBROADCASTSS(from, v)
	return v
}

func (s isa) floatParam(name string) vec { return s.broadcast(Load(Param(name), XMM())) }

var tables = map[string]Mem{}

// table returns read-only data, which it emits on first use.
func table(name string, words ...uint32) Mem {
	if m, ok := tables[name]; ok {
		return m
	}
	tables[name] = GLOBL(name, RODATA|NOPTR)
	for i, word := range words {
		DATA(4*i, U32(word))
	}
	return tables[name]
}

func (s isa) bits(word uint32) vec { return s.broadcast(table(fmt.Sprintf("bits%08x", word), word)) }

func (s isa) constant(value float32) vec { return s.bits(math.Float32bits(value)) }

// repeated is a constant in memory that fills a vector of any width, for when registers run short.
func repeated(value float32) Mem {
	word := math.Float32bits(value)
	return table(fmt.Sprintf("repeated%08x", word), slices.Repeat([]uint32{word}, 16)...)
}

// swapped returns v with each lane exchanged for the one at the given distance.
func (s isa) swapped(v vec, distance int) vec {
	out := s.vec()
	switch {
	case distance == 1:
		VPERMILPS(U8(0xb1), v, out)
	case distance == 2:
		VPERMILPS(U8(0x4e), v, out)
	case s == avx2:
		VPERM2F128(U8(1), v, v, out)
	case distance == 4:
		VSHUFF32X4(U8(0xb1), v, v, out)
	default:
		VSHUFF32X4(U8(0x4e), v, v, out)
	}
	return out
}

// reduce folds all lanes of v with op and leaves the result in every lane.
func (s isa) reduce(v vec, op func(...Op)) {
	for distance := 1; distance < s.lanes; distance *= 2 {
		op(s.swapped(v, distance), v, v)
	}
}

func pointer(name string) Mem { return Mem{Base: Load(Param(name).Base(), GP64())} }

func length(name string) reg.Register { return Load(Param(name).Len(), GP64()) }

func integer(name string) reg.Register { return Load(Param(name), GP64()) }

// floatStride loads a stride that is counted in float32 values, as bytes.
func floatStride(name string) reg.Register {
	stride := integer(name)
	SHLQ(U8(2), stride)
	return stride
}

func clone(r reg.Register) reg.Register {
	c := GP64()
	MOVQ(r, c)
	return c
}

func advance(m Mem, bytes int) { ADDQ(U32(bytes), m.Base) }

// countDown runs body, at least once, for each step in count, which it uses up.
func countDown(label string, count reg.Register, step int, body func()) {
	Label(label)
	body()
	SUBQ(U32(step), count)
	JG(LabelRef(label))
}

// finish returns from a function with the first lane of each result.
func finish(results ...vec) {
	VZEROUPPER()
	for i, result := range results {
		Store(result.AsX(), ReturnIndex(i))
	}
	RET()
}

// rowSet addresses up to twelve strided rows with five registers.
type rowSet struct {
	bases           []reg.Register // of every fourth row
	stride, stride3 reg.Register
}

func newRowSet(first Mem, stride reg.Register, rows int) rowSet {
	set := rowSet{bases: []reg.Register{first.Base}, stride: stride, stride3: GP64()}
	LEAQ(Mem{Base: stride, Index: stride, Scale: 2}, set.stride3)
	for row := 4; row < rows; row += 4 {
		next := GP64()
		LEAQ(Mem{Base: set.bases[len(set.bases)-1], Index: stride, Scale: 4}, next)
		set.bases = append(set.bases, next)
	}
	return set
}

func (r rowSet) row(i int) Mem {
	base := r.bases[i/4]
	return [...]Mem{
		{Base: base},
		{Base: base, Index: r.stride, Scale: 1},
		{Base: base, Index: r.stride, Scale: 2},
		{Base: base, Index: r.stride3, Scale: 1},
	}[i%4]
}

func (r rowSet) advance(bytes int) {
	for _, base := range r.bases {
		ADDQ(U32(bytes), base)
	}
}

// byHeight emits body for tiles of one, two and three thirds of the full height, and picks
// the lowest that covers the rows parameter. body must not fall through.
func (s isa) byHeight(prefix string, body func(label string, height int)) {
	third := s.tileRows / 3
	for height := third; height <= s.tileRows; height += third {
		label := fmt.Sprintf("%s%d", prefix, height)
		if height < s.tileRows {
			CMPQ(integer("rows"), U8(height))
			JG(LabelRef(label + "_taller"))
		}
		body(label, height)
		if height < s.tileRows {
			Label(label + "_taller")
		}
	}
}

// storeRows emits store for each row of a tile, and stops after those that were asked for.
func (s isa) storeRows(label string, height int, store func(row int)) {
	rows := integer("rows")
	for row := range height {
		if row > height-s.tileRows/3 {
			CMPQ(rows, U8(row))
			JLE(LabelRef(label + "_stored"))
		}
		store(row)
	}
	Label(label + "_stored")
}

// accumulators returns a cleared tile.
func (s isa) accumulators(height, width int) [][]vec {
	tile := make([][]vec, height)
	for row := range tile {
		for range width {
			tile[row] = append(tile[row], s.zero())
		}
	}
	return tile
}
