package addrspace

import "maps"

// maxRemembered bounds the nesting of DW_CFA_remember_state.
const maxRemembered = 16

// A row of an unwind table says how to recover the caller's registers at one address. A register without a rule is unchanged.
type row struct {
	cfa          rule // gives the canonical frame address (CFA), which is the caller's stack pointer
	rules        map[uint64]rule
	returnColumn uint64
	signal       bool // this is a signal frame: the caller was interrupted, and made no call

	functionOffset, functionSize uint64 // how far the address is into its function, and that function's size
}

// A rule computes a value. It evaluates its expression if it has one. Otherwise it adds its offset to a register or to the CFA.
type rule struct {
	undefined  bool
	stored     bool // the value is the address at which the register was saved
	register   uint64
	offset     int64
	expression string
}

// cfaBase stands for the CFA in a rule's register.
const cfaBase = ^uint64(0)

// The call frame instructions, DW_CFA_*. The first three carry an operand in their low six bits.
const (
	cfaAdvance, cfaOffset, cfaRestore = 0x40, 0x80, 0xc0

	cfaNop, cfaAdvance1, cfaAdvance2, cfaAdvance4            = 0x00, 0x02, 0x03, 0x04
	cfaOffsetExtended, cfaRestoreExtended                    = 0x05, 0x06
	cfaUndefined, cfaSameValue, cfaRegister                  = 0x07, 0x08, 0x09
	cfaRememberState, cfaRestoreState                        = 0x0a, 0x0b
	cfaDefine, cfaDefineRegister, cfaDefineOffset            = 0x0c, 0x0d, 0x0e
	cfaDefineExpression, cfaExpression                       = 0x0f, 0x10
	cfaOffsetSigned, cfaDefineSigned, cfaDefineOffsetSigned  = 0x11, 0x12, 0x13
	cfaValueOffset, cfaValueOffsetSigned, cfaValueExpression = 0x14, 0x15, 0x16
	cfaNegateReturnState, cfaArgumentsSize                   = 0x2d, 0x2e
)

// A rowBuilder runs an entry's call frame instructions, to build the row for one address.
type rowBuilder struct {
	entry
	row        row
	location   uint64
	initial    map[uint64]rule
	remembered []row
}

// rowAt returns the row for an address in the function, or nil if the instructions are invalid.
func (e entry) rowAt(address uint64) *row {
	t := rowBuilder{entry: e, location: e.start, row: row{rules: map[uint64]rule{}, returnColumn: e.returnColumn, signal: e.signal}}
	for _, instructions := range [][]byte{e.initialInstructions, e.instructions} {
		t.initial = maps.Clone(t.row.rules)
		c := cursor{data: instructions}
		for c.more() && t.location <= address {
			t.run(&c)
		}
		if c.failed {
			return nil
		}
	}
	t.row.functionOffset, t.row.functionSize = address-e.start, e.size
	return new(t.row)
}

func (t *rowBuilder) set(register uint64, r rule) {
	if register < registerCount {
		t.row.rules[register] = r
	}
}

func (t *rowBuilder) restore(register uint64) {
	delete(t.row.rules, register)
	if r, ok := t.initial[register]; ok {
		t.set(register, r)
	}
}

func (t *rowBuilder) savedAt(factor int64) rule {
	return rule{stored: true, register: cfaBase, offset: factor * t.dataScale}
}

// run carries out one instruction.
func (t *rowBuilder) run(c *cursor) {
	op := c.byte()
	operand := uint64(op & 0x3f)
	if op >= cfaAdvance {
		op &^= 0x3f
	}
	frame := &t.row.cfa
	switch op {
	case cfaNop, cfaNegateReturnState: // Signatures are removed from all return addresses anyway.
	case cfaArgumentsSize:
		c.unsigned()
	case cfaAdvance:
		t.location += operand * t.codeScale
	case cfaAdvance1, cfaAdvance2, cfaAdvance4:
		t.location += c.fixed(1<<(op-cfaAdvance1)) * t.codeScale
	case cfaOffset:
		t.set(operand, t.savedAt(int64(c.unsigned())))
	case cfaOffsetExtended:
		t.set(c.unsigned(), t.savedAt(int64(c.unsigned())))
	case cfaOffsetSigned:
		t.set(c.unsigned(), t.savedAt(c.signed()))
	case cfaValueOffset:
		t.set(c.unsigned(), rule{register: cfaBase, offset: int64(c.unsigned()) * t.dataScale})
	case cfaValueOffsetSigned:
		t.set(c.unsigned(), rule{register: cfaBase, offset: c.signed() * t.dataScale})
	case cfaRegister:
		t.set(c.unsigned(), rule{register: c.unsigned()})
	case cfaExpression, cfaValueExpression:
		t.set(c.unsigned(), rule{stored: op == cfaExpression, expression: string(c.block())})
	case cfaUndefined:
		t.set(c.unsigned(), rule{undefined: true})
	case cfaSameValue:
		delete(t.row.rules, c.unsigned())
	case cfaRestore:
		t.restore(operand)
	case cfaRestoreExtended:
		t.restore(c.unsigned())
	case cfaRememberState:
		t.remembered = append(t.remembered, t.row)
		t.row.rules = maps.Clone(t.row.rules)
		if len(t.remembered) > maxRemembered {
			c.fail()
		}
	case cfaRestoreState:
		if last := len(t.remembered) - 1; last >= 0 {
			t.row, t.remembered = t.remembered[last], t.remembered[:last]
		}
	case cfaDefine:
		*frame = rule{register: c.unsigned(), offset: int64(c.unsigned())}
	case cfaDefineSigned:
		*frame = rule{register: c.unsigned(), offset: c.signed() * t.dataScale}
	case cfaDefineRegister:
		frame.register, frame.expression = c.unsigned(), ""
	case cfaDefineOffset:
		frame.offset = int64(c.unsigned())
	case cfaDefineOffsetSigned:
		frame.offset = c.signed() * t.dataScale
	case cfaDefineExpression:
		*frame = rule{expression: string(c.block())}
	default:
		c.fail()
	}
}
