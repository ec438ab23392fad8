package windows

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// source is a piece of a setting in two forms: folded to one plain spelling for the parser, and
// as typed for error messages.
type source struct {
	original, plain string
	origin          []int // for each byte of plain, where its character starts in original
	start, end      int   // the piece, in plain
}

func newSource(text string) source {
	var plain []byte
	var origin []int
	for at, r := range text {
		r = fold(r)
		if r >= 0 {
			plain = utf8.AppendRune(plain, r)
		}
		for len(origin) < len(plain) {
			origin = append(origin, at)
		}
	}
	return source{original: text, plain: string(plain), origin: origin, end: len(plain)}
}

// fold replaces typographic and full-width characters with plain ones. It returns -1 for an
// invisible character.
func fold(r rune) rune {
	if '！' <= r && r <= '～' {
		r += '!' - '！' // full-width forms
	}
	switch {
	case strings.ContainsRune("\ufeff\u200b\u200c\u200d\u200e\u200f\u2060", r):
		return -1
	case strings.ContainsRune("\r\n\u0085\u2028\u2029", r):
		return '\n'
	case unicode.IsSpace(r):
		return ' '
	case unicode.Is(unicode.Dash, r), r == '~', r == '→':
		return '-'
	case unicode.Is(unicode.Quotation_Mark, r), r == '`':
		return '"'
	}
	return unicode.ToLower(r)
}

func (s source) folded() string { return s.plain[s.start:s.end] }

func (s source) empty() bool { return s.start == s.end }

func (s source) typed() string {
	if s.empty() {
		return ""
	}
	last := s.origin[s.end-1]
	_, size := utf8.DecodeRuneInString(s.original[last:])
	return s.original[s.origin[s.start] : last+size]
}

// cut splits s after n bytes of its folded form.
func (s source) cut(n int) (head, tail source) {
	head, tail = s, s
	head.end, tail.start = s.start+n, s.start+n
	return head, tail
}

// through extends s to the end of a later piece.
func (s source) through(last source) source {
	s.end = last.end
	return s
}

// trim drops the space and quotes around s.
func (s source) trim() source {
	const padding = " \n\""
	_, s = s.cut(len(s.folded()) - len(strings.TrimLeft(s.folded(), padding)))
	s, _ = s.cut(len(strings.TrimRight(s.folded(), padding)))
	return s
}

// refuse returns an error that starts with the piece as typed.
func (s source) refuse(format string, args ...any) error {
	return fmt.Errorf("%s %w", quote(s.typed()), fmt.Errorf(format, args...))
}

// quote makes typed text safe and short enough for a log line.
func quote(text string) string {
	const limit = 120
	if utf8.RuneCountInString(text) > limit {
		text = string([]rune(text)[:limit]) + "…"
	}
	return strconv.Quote(text)
}
