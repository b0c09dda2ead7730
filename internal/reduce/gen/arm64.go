package main

import (
	"bytes"
	"fmt"
	"strings"
	"unicode"
)

// neon writes arm64 kernels as text, since avo knows only x86. Go's assembler lacks most vector
// arithmetic, so that is written as encoded words, with the instruction in Arm's syntax beside each.
type neon struct{ bytes.Buffer }

// The vector registers of a kernel. A block of a is in V0 to V3, where the result goes too, and one of b in V4 to V7.
const (
	vectorsInBlock = block / 16
	wideA, wideB   = 16, 17 // 16-bit floats, widened
	highA, highB   = 18, 19
	upperHalf      = 20 // constants for bfloat16
	belowHalfway   = 21
	one            = 22
)

// threeSame holds the encodings of "op Vd, Vn, Vm" on 128 bits, for the smallest lane that each has.
var threeSame = map[string]uint32{
	"add": 0x4e208400, "mul": 0x4e209c00, "cmgt": 0x4e203400, "cmhi": 0x6e203400,
	"smin": 0x4e206c00, "smax": 0x4e206400, "umin": 0x6e206c00, "umax": 0x6e206400,
	"and": 0x4e201c00, "orr": 0x4ea01c00, "eor": 0x6e201c00, "bit": 0x6ea01c00, "bif": 0x6ee01c00,
	"fadd": 0x4e20d400, "fmul": 0x6e20dc00, "fmin": 0x4ea0f400, "fmax": 0x4e20f400,
}

var (
	floatOperators   = map[string]string{"Sum": "fadd", "Prod": "fmul", "Min": "fmin", "Max": "fmax"}
	integerOperators = map[string]string{"Sum": "add", "Prod": "mul", "And": "and", "Or": "orr", "Xor": "eor"}
	// arrangements are indexed by the number of bits in a lane's name.
	arrangements = map[string]string{"": "16b", "8": "16b", "16": "8h", "32": "4s", "64": "2d"}
)

func buildARM64() (source, assembly []byte, err error) {
	var n neon
	n.WriteString(header + "#include \"textflag.h\"\n")
	source, err = generate(instructionSet{name: "NEON", emit: n.emit})
	return source, n.Bytes(), err
}

func (n *neon) line(format string, args ...any) { fmt.Fprintf(n, "\t"+format+"\n", args...) }

func (n *neon) emit(symbol string, j job) bool {
	if j.op == "Prod" && j.lane == "Int64" || j.located() {
		return false
	}
	fmt.Fprintf(n, "\n// func %s%s\nTEXT ·%s(SB), NOSPLIT, $0-32\n", symbol, signature, symbol)
	for i, name := range []string{"dst", "a", "b", "size"} {
		n.line("MOVD %s+%d(FP), R%d", name, 8*i, i)
	}
	if j.lane == "Brain" {
		n.constant(upperHalf, 0xffff0000)
		n.constant(belowHalfway, 0x7fff)
		n.constant(one, 1)
	}
	n.WriteString("\nloop:\n")
	n.line("VLD1.P %d(R1), [V0.B16, V1.B16, V2.B16, V3.B16]", block)
	n.line("VLD1.P %d(R2), [V4.B16, V5.B16, V6.B16, V7.B16]", block)
	for v := range uint32(vectorsInBlock) {
		n.combine(j, v, v+vectorsInBlock)
	}
	n.line("VST1.P [V0.B16, V1.B16, V2.B16, V3.B16], %d(R0)", block)
	n.line("SUBS $%d, R3", block)
	n.line("BNE loop")
	n.line("RET")
	return true
}

// combine sets vector a to a op b. FMIN and FMAX already treat NaNs and zeros as Go does.
func (n *neon) combine(j job, a, b uint32) {
	lanes := arrangements[strings.TrimLeftFunc(j.lane, unicode.IsLetter)]
	signed := strings.HasPrefix(j.lane, "Int")
	switch {
	case j.lane == "Half":
		n.half(floatOperators[j.op], a, b)
	case j.lane == "Brain":
		n.brain(floatOperators[j.op], a, b)
	case strings.HasPrefix(j.lane, "Float"):
		n.op(floatOperators[j.op], lanes, a, a, b)
	case integerOperators[j.op] != "":
		n.op(integerOperators[j.op], lanes, a, a, b)
	case lanes == "2d": // there is no minimum or maximum of 64-bit integers
		n.op(choose(signed, "cmgt", "cmhi"), lanes, wideA, a, b)
		n.op(choose(j.op == "Min", "bit", "bif"), "16b", a, b, wideA)
	default:
		n.op(choose(signed, "s", "u")+strings.ToLower(j.op), lanes, a, a, b)
	}
}

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func (n *neon) op(name, lanes string, d, first, second uint32) {
	size := map[string]uint32{"16b": 0, "8h": 1, "4s": 2, "2d": 3}[lanes]
	if name[0] == 'f' {
		size -= 2
	}
	n.line("WORD $%#08x // %s v%d.%s, v%d.%[4]s, v%[6]d.%[4]s",
		threeSame[name]|size<<22|second<<16|first<<5|d, name, d, lanes, first, second)
}

func (n *neon) half(op string, a, b uint32) {
	convert := func(encoding uint32, text string, to, from uint32) {
		n.line("WORD $%#08x // "+text, encoding|from<<5|to, to, from)
	}
	convert(0x0e217800, "fcvtl v%d.4s, v%d.4h", wideA, a)
	convert(0x0e217800, "fcvtl v%d.4s, v%d.4h", wideB, b)
	convert(0x4e217800, "fcvtl2 v%d.4s, v%d.8h", highA, a)
	convert(0x4e217800, "fcvtl2 v%d.4s, v%d.8h", highB, b)
	n.op(op, "4s", wideA, wideA, wideB)
	n.op(op, "4s", highA, highA, highB)
	convert(0x0e216800, "fcvtn v%d.4h, v%d.4s", a, wideA)
	convert(0x4e216800, "fcvtn2 v%d.8h, v%d.4s", a, highA)
}

// brain works as avx.brain does.
func (n *neon) brain(op string, a, b uint32) {
	combine := func(p, q uint32) {
		n.op(op, "4s", p, p, q)
		n.line("VUSHR $16, V%d.S4, V%d.S4", p, q)
		n.op("and", "16b", q, q, one)
		n.op("add", "4s", p, p, belowHalfway)
		n.op("add", "4s", p, p, q)
	}
	n.line("VSHL $16, V%d.S4, V%d.S4", a, wideA)
	n.line("VSHL $16, V%d.S4, V%d.S4", b, wideB)
	n.op("and", "16b", a, a, upperHalf)
	n.op("and", "16b", b, b, upperHalf)
	combine(wideA, wideB)
	combine(a, b)
	n.line("VSRI $16, V%d.S4, V%d.S4", wideA, a)
}

func (n *neon) constant(register, value uint32) {
	n.line("MOVW $%#x, R4", value)
	n.line("VDUP R4, V%d.S4", register)
}
