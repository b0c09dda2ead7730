package addrspace

import "errors"

var errExpression = errors.New("an unwind table has a rule that gorun does not know")

// The operations, DW_OP_*, that signal frames, linkage stubs and realigned stacks use. None of them jumps.
const (
	opDereference, opInt8, opInt16, opInt32       = 0x06, 0x09, 0x0b, 0x0d
	opUint8, opUint16, opUint32                   = 0x08, 0x0a, 0x0c
	opUnsigned, opSigned, opDrop                  = 0x10, 0x11, 0x13
	opAnd, opMinus, opTimes, opPlus, opPlusNumber = 0x1a, 0x1c, 0x1e, 0x22, 0x23
	opShiftLeft, opAtLeast                        = 0x24, 0x2a
	opLiteral0, opRegister0                       = 0x30, 0x70
)

// evaluate runs an expression on a stack that starts with the CFA.
func (w *walk) evaluate(expression string, frame uint64) (uint64, error) {
	c, values := cursor{data: []byte(expression)}, []uint64{frame}
	pop := func() (top uint64) {
		if len(values) == 0 {
			c.fail()
			return 0
		}
		top, values = values[len(values)-1], values[:len(values)-1]
		return top
	}
	for c.more() {
		var value uint64
		switch op := c.byte(); {
		case op >= opLiteral0 && op < opLiteral0+32:
			value = uint64(op - opLiteral0)
		case op >= opRegister0 && op < opRegister0+32:
			base, err := w.registers.get(uint64(op - opRegister0))
			if err != nil {
				return 0, err
			}
			value = base + uint64(c.signed())
		case op == opDrop:
			pop()
			continue
		case op == opDereference:
			value = w.stack.Word(pop())
		default:
			value = calculate(op, &c, pop)
		}
		values = append(values, value)
	}
	result := pop()
	if c.failed {
		return 0, errExpression
	}
	return result, nil
}

func calculate(op byte, c *cursor, pop func() uint64) uint64 {
	switch op {
	case opUint8, opUint16, opUint32:
		return c.fixed(1 << ((op - opUint8) / 2))
	case opInt8:
		return uint64(int8(c.byte()))
	case opInt16:
		return c.pointer(formInt16)
	case opInt32:
		return c.pointer(formInt32)
	case opUnsigned:
		return c.unsigned()
	case opSigned:
		return uint64(c.signed())
	case opPlusNumber:
		return pop() + c.unsigned()
	}
	right, left := pop(), pop()
	switch op {
	case opAnd:
		return left & right
	case opMinus:
		return left - right
	case opTimes:
		return left * right
	case opPlus:
		return left + right
	case opShiftLeft:
		return left << right
	case opAtLeast:
		if int64(left) >= int64(right) {
			return 1
		}
	default:
		c.fail()
	}
	return 0
}
