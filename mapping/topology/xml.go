package topology

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// An element is a node of an XML document. readHwloc and readNCCL both work on a tree of these.
type element struct {
	name     string
	line     int
	attrs    []xml.Attr
	text     []byte
	children []*element
}

// parseXML returns a document's root element, and refuses a document that is too deep or has too many elements.
func parseXML(data []byte) (*element, error) {
	decoder := xml.NewDecoder(bytes.NewReader(data))
	// The text is UTF-8 by now, whatever its first line says.
	decoder.CharsetReader = func(_ string, text io.Reader) (io.Reader, error) { return text, nil }
	document := &element{}
	open := []*element{document}
	for count := 0; ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		}
		if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok && strings.HasPrefix(syntax.Msg, "unexpected EOF") {
			return nil, fmt.Errorf("the file is truncated: its XML breaks off on line %d", syntax.Line)
		}
		if err != nil {
			return nil, fmt.Errorf("%.200s", err.Error())
		}
		switch parent := open[len(open)-1]; token := token.(type) {
		case xml.StartElement:
			e := &element{name: token.Name.Local, attrs: token.Attr}
			e.line, _ = decoder.InputPos()
			count++
			if count > maxElements {
				return nil, e.errorf("more than the limit of %d elements", maxElements)
			}
			if len(open) > maxDepth {
				return nil, e.errorf("elements are nested deeper than the limit of %d", maxDepth)
			}
			parent.children, open = append(parent.children, e), append(open, e)
		case xml.EndElement:
			open = open[:len(open)-1]
		case xml.CharData:
			parent.text = append(parent.text, token...)
		}
	}
	if len(document.children) != 1 {
		return nil, fmt.Errorf("the XML has %d top-level elements, where one machine has one", len(document.children))
	}
	return document.children[0], nil
}

func (e *element) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %w", e.line, fmt.Errorf(format, args...))
}

func (e *element) attr(name string) string {
	for _, a := range e.attrs {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}

// number returns a decimal attribute, or 0 if it is missing or is not a number.
func (e *element) number(name string) int64 {
	n, _ := strconv.ParseInt(e.attr(name), 10, 64)
	return n
}

// all returns the children of the given name.
func (e *element) all(name string) []*element {
	var found []*element
	for _, child := range e.children {
		if child.name == name {
			found = append(found, child)
		}
	}
	return found
}
