package errortext

import "encoding/binary"

// shortestPhrase is the least length of a phrase in a phraseFilter. Wherever such a phrase begins, it covers a whole word of
// four bytes at an offset that is a multiple of four.
const shortestPhrase = 7

// A phraseFilter finds where any of some phrases may occur in a text, many times faster than a search for each. It looks only at
// every fourth offset. It holds the hashes of the words that begin at each phrase's first four offsets.
type phraseFilter [1 << 15]bool

func hashWord(word []byte) uint32 { return binary.LittleEndian.Uint32(word) * 0x9e3779b1 >> 17 }

func (f *phraseFilter) add(phrase string) {
	head := []byte(phrase[:shortestPhrase])
	for offset := range 4 {
		f[hashWord(head[offset:])] = true
	}
}

// clean returns a length such that text[:length] contains none of the phrases. It may stop where no phrase follows.
func (f *phraseFilter) clean(text []byte) (length int) {
	for rest := text; len(rest) >= 4; rest = rest[4:] {
		if f[hashWord(rest)] {
			return len(text) - len(rest)
		}
	}
	return len(text)
}
