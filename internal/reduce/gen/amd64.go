package main

import (
	"bytes"
	"strings"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// avx writes kernels for one vector width. AVX2 and AVX-512 differ in nothing else, save for
// the 64-bit integer instructions that only AVX-512 has.
type avx struct {
	*build.Context
	width  int
	vector func() reg.VecVirtual
}

// An instruction takes its operands in Go's order: sources, then the destination.
type instruction func(...operand.Op)

// A step combines one vector from each of a and b and stores the result.
type step func(dst, a, b operand.Mem)

func buildAMD64() (source, assembly []byte, err error) {
	c := build.NewContext()
	avx2, avx512 := avx{c, 32, c.YMM}, avx{c, 64, c.ZMM}
	source, err = generate(instructionSet{"AVX2", avx2.emit, avx2.emitMover}, instructionSet{"AVX512", avx512.emit, avx512.emitMover})
	if err != nil {
		return nil, nil, err
	}
	file, err := c.Result()
	if err == nil {
		err = pass.Compile.Execute(file)
	}
	if err == nil {
		assembly, err = printer.NewGoAsm(printer.Config{}).Print(file)
	}
	_, assembly, _ = bytes.Cut(assembly, []byte("\n\n")) // avo's header gives way to ours
	return source, append([]byte(header), assembly...), err
}

func (x avx) emit(symbol string, j job) bool {
	if j.located() { // in AVX-512 a comparison writes a mask register, so both sets get AVX2's code
		x = avx{x.Context, 32, x.YMM}
	}
	op := x.operator(j)
	if op == nil {
		return false
	}
	at := x.begin(symbol, "dst", "a", "b")
	combine, stride := x.plain(op), x.width
	switch j.lane {
	case "Half":
		combine, stride = x.half(op), x.width/2
	case "Brain":
		combine = x.brain(op)
	}
	x.loop(at["dst"].Index, stride, func(i int) { combine(at["dst"].Offset(i), at["a"].Offset(i), at["b"].Offset(i)) })
	x.end()
	return true
}

// emitMover writes one of package reduce's movers.
func (x avx) emitMover(symbol string, m mover) {
	at := x.begin(symbol, "dst", "dst2", "a", "b")
	store := x.VMOVUPS
	if m.streaming {
		store = func(ops ...operand.Op) { x.VMOVNTPS(ops[0], ops[1]) }
	}
	x.loop(at["dst"].Index, x.width, func(i int) {
		v := x.load(at["a"].Offset(i))
		if m.sumOf != "" {
			x.operator(job{op: "Sum", lane: m.sumOf})(at["b"].Offset(i), v, v)
		}
		store(v, at["dst"].Offset(i))
		if m.twice {
			x.VMOVUPS(v, at["dst2"].Offset(i))
		}
	})
	if m.streaming {
		x.SFENCE()
	}
	x.end()
}

// begin opens a function of some pointers and a size. It moves the pointers to the ends of their
// buffers, and gives them one index, which climbs from -size to zero.
func (x avx) begin(symbol string, pointers ...string) map[string]operand.Mem {
	x.Function(symbol)
	x.Attributes(attr.NOSPLIT)
	x.SignatureExpr("func(" + strings.Join(pointers, ", ") + " uintptr, size int)")
	index := x.Load(x.Param("size"), x.GP64())
	at := map[string]operand.Mem{}
	for _, name := range pointers {
		at[name] = operand.Mem{Base: x.Load(x.Param(name), x.GP64()), Index: index, Scale: 1}
		x.ADDQ(index, at[name].Base)
	}
	x.NEGQ(index)
	return at
}

// loop repeats body at every stride of a block, for each block.
func (x avx) loop(index reg.Register, stride int, body func(offset int)) {
	x.Instruction(&ir.Instruction{Opcode: "PCALIGN", Operands: []operand.Op{operand.U8(64)}})
	x.Label("loop")
	for offset := 0; offset < block; offset += stride {
		body(offset)
	}
	x.ADDQ(operand.U8(block), index)
	x.JNZ(operand.LabelRef("loop"))
}

func (x avx) end() {
	x.VZEROUPPER()
	x.RET()
}

// operator returns what combines two vectors of j's lanes, which for 16-bit floats have been widened.
func (x avx) operator(j job) instruction {
	if j.located() {
		return x.extreme(j)
	}
	lane := j.lane
	if lane == "Half" || lane == "Brain" {
		lane = "Float32"
	}
	operators := map[string]instruction{
		"SumInt8": x.VPADDB, "SumInt16": x.VPADDW, "SumInt32": x.VPADDD, "SumInt64": x.VPADDQ,
		"ProdInt16": x.VPMULLW, "ProdInt32": x.VPMULLD,
		"MinInt8": x.VPMINSB, "MinInt16": x.VPMINSW, "MinInt32": x.VPMINSD,
		"MaxInt8": x.VPMAXSB, "MaxInt16": x.VPMAXSW, "MaxInt32": x.VPMAXSD,
		"MinUint8": x.VPMINUB, "MinUint16": x.VPMINUW, "MinUint32": x.VPMINUD,
		"MaxUint8": x.VPMAXUB, "MaxUint16": x.VPMAXUW, "MaxUint32": x.VPMAXUD,
		"AndBits": x.VANDPS, "OrBits": x.VORPS, "XorBits": x.VXORPS,
		"SumFloat32": x.VADDPS, "ProdFloat32": x.VMULPS,
		"SumFloat64": x.VADDPD, "ProdFloat64": x.VMULPD,
		"MinFloat32": x.minimum(x.VMINPS), "MaxFloat32": x.maximum(x.VMAXPS, x.VSUBPS),
		"MinFloat64": x.minimum(x.VMINPD), "MaxFloat64": x.maximum(x.VMAXPD, x.VSUBPD),
	}
	if x.width == 64 {
		operators["ProdInt64"] = x.VPMULLQ
		operators["MinInt64"], operators["MaxInt64"] = x.VPMINSQ, x.VPMAXSQ
		operators["MinUint64"], operators["MaxUint64"] = x.VPMINUQ, x.VPMAXUQ
	} else {
		operators["MinInt64"], operators["MaxInt64"] = x.selectInt64(0, 1), x.selectInt64(1, 0)
	}
	return operators[j.op+lane]
}

// bothWays applies VMIN or VMAX in each order. They return their second operand on a tie or a NaN,
// so the results differ only for zeros of opposite signs and for NaNs.
func (x avx) bothWays(op instruction, a, b operand.Op) (p, q reg.VecVirtual) {
	p, q = x.vector(), x.vector()
	op(a, b, p)
	op(b, a, q)
	return p, q
}

// minimum ORs the bits of both results, which keeps a minus sign and a NaN.
func (x avx) minimum(vmin instruction) instruction {
	return func(ops ...operand.Op) {
		p, q := x.bothWays(vmin, ops[0], ops[1])
		x.VORPS(p, q, ops[2])
	}
}

// maximum also ORs both results, and then subtracts the bits in which they differ. That usually subtracts +0, which
// changes nothing. For zeros of opposite signs it computes -0 - -0, which is +0.
func (x avx) maximum(vmax, subtract instruction) instruction {
	return func(ops ...operand.Op) {
		p, q := x.bothWays(vmax, ops[0], ops[1])
		difference := x.vector()
		x.VXORPS(p, q, difference)
		x.VORPS(p, q, p)
		subtract(difference, p, ops[2])
	}
}

// selectInt64 gives the operand numbered greater where operand 1 is greater than operand 0, and else the other.
func (x avx) selectInt64(greater, otherwise int) instruction {
	return func(ops ...operand.Op) {
		mask := x.vector()
		x.VPCMPGTQ(ops[0], ops[1], mask)
		x.VBLENDVPD(mask, ops[greater], ops[otherwise], ops[2])
	}
}

// extreme chooses one whole pair from operands 1 and 0: the one whose value beats the other's, or else the one with the lower index.
func (x avx) extreme(j job) instruction {
	// These shuffles spread the mask of a pair's value, or of its index, over the whole pair.
	const fromValue, fromIndex = operand.U8(0), operand.U8(0xff)
	return func(ops ...operand.Op) {
		a, b := ops[1], ops[0]
		aWins, bWins, takeB := x.beats(j, a, b), x.beats(j, b, a), x.vector()
		x.VPSHUFD(fromValue, aWins, aWins)
		x.VPSHUFD(fromValue, bWins, bWins)
		x.VPCMPGTQ(b, a, takeB)
		x.VPSHUFD(fromIndex, takeB, takeB)
		x.VPANDN(takeB, aWins, takeB)
		x.VPOR(bWins, takeB, takeB)
		x.VBLENDVPD(takeB, b, a, ops[2])
	}
}

// beats returns a mask of the lanes in which p is more extreme than q, or is NaN where q is not.
func (x avx) beats(j job, p, q operand.Op) reg.VecVirtual {
	const greaterOrNaN, neitherNaN = operand.U8(0x16), operand.U8(7)
	mask, greater, lesser := x.vector(), p, q
	if j.op == "MinLoc" {
		greater, lesser = q, p
	}
	compare := x.VCMPPS
	switch j.lane {
	case "Int32":
		x.VPCMPGTD(lesser, greater, mask)
		return mask
	case "Int64":
		x.VPCMPGTQ(lesser, greater, mask)
		return mask
	case "Float64":
		compare = x.VCMPPD
	}
	isNumber := x.vector()
	compare(greaterOrNaN, lesser, greater, mask)
	compare(neitherNaN, q, q, isNumber)
	x.VPAND(isNumber, mask, mask)
	return mask
}

func (x avx) load(from operand.Mem) reg.VecVirtual {
	v := x.vector()
	x.VMOVUPS(from, v)
	return v
}

func (x avx) plain(op instruction) step {
	return func(dst, a, b operand.Mem) {
		p, q := x.load(a), x.load(b)
		op(q, p, p)
		x.VMOVUPS(p, dst)
	}
}

func (x avx) half(op instruction) step {
	const toNearestEven = operand.U8(0)
	return func(dst, a, b operand.Mem) {
		p, q := x.vector(), x.vector()
		x.VCVTPH2PS(a, p)
		x.VCVTPH2PS(b, q)
		op(q, p, p)
		x.VCVTPS2PH(toNearestEven, p, dst)
	}
}

// brain treats each 32-bit lane as two bfloat16s: masking widens the upper one, and shifting the lower.
// A NaN that results from such operands has a zero lower half, so rounding leaves it alone.
func (x avx) brain(op instruction) step {
	const sixteen = operand.U8(16)
	upperHalf, belowHalfway, one := x.constant(0xffff0000), x.constant(0x7fff), x.constant(1)
	combine := func(p, q reg.VecVirtual) {
		op(q, p, p)
		x.VPSRLD(sixteen, p, q)
		x.VANDPS(one, q, q)
		x.VPADDD(belowHalfway, p, p)
		x.VPADDD(q, p, p)
	}
	return func(dst, a, b operand.Mem) {
		upperA, upperB, lowerA, lowerB := x.load(a), x.load(b), x.vector(), x.vector()
		x.VPSLLD(sixteen, upperA, lowerA)
		x.VPSLLD(sixteen, upperB, lowerB)
		x.VANDPS(upperHalf, upperA, upperA)
		x.VANDPS(upperHalf, upperB, upperB)
		combine(lowerA, lowerB)
		combine(upperA, upperB)
		x.VPSRLD(sixteen, lowerA, lowerA)
		x.VANDPS(upperHalf, upperA, upperA)
		x.VORPS(lowerA, upperA, upperA)
		x.VMOVUPS(upperA, dst)
	}
}

func (x avx) constant(value uint32) reg.VecVirtual {
	scalar, v := x.GP32(), x.vector()
	x.MOVL(operand.U32(value), scalar)
	x.VMOVD(scalar, v.AsX())
	x.VPBROADCASTD(v.AsX(), v)
	return v
}
