package python

// lineByPairs returns the line of an instruction in 3.10, given the function's first line. Each entry of the table is a count
// of bytes and a change of line.
func lineByPairs(table []byte, line, instruction int) int {
	const noLine = -128
	if instruction < 0 {
		return line
	}
	for end := 0; len(table) >= 2; table = table[2:] {
		end += int(table[0])
		change := int(int8(table[1]))
		if change != noLine {
			line += change
		}
		if 2*instruction < end {
			return line
		}
	}
	return 0
}

// lineByLocations does the same for later versions. Only the first byte of an entry has its top bit set. That byte holds the
// entry's form and its count of instructions.
func lineByLocations(table []byte, line, instruction int) int {
	const sameLine, twoLinesOn, noColumns, long = 10, 12, 13, 14
	if instruction < 0 {
		return line
	}
	end := 0
	for i, first := range table {
		if first&0x80 == 0 {
			continue
		}
		switch form := int(first >> 3 & 15); {
		case form >= sameLine && form <= twoLinesOn:
			line += form - sameLine
		case form == noColumns || form == long:
			line += signedNumber(table[i+1:])
		}
		end += int(first&7) + 1
		if instruction < end {
			return line
		}
	}
	return 0
}

// signedNumber decodes a number that is stored in groups of six bits, the lowest first. Its lowest bit is the sign.
func signedNumber(data []byte) int {
	value := 0
	for i, group := range data[:min(len(data), 6)] {
		value |= int(group&63) << (6 * i)
		if group&64 == 0 {
			break
		}
	}
	if value&1 != 0 {
		return -(value >> 1)
	}
	return value >> 1
}
