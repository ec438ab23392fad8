// Package input owns reading values and files as people type and save them. It
// must not know any setting or command: its errors quote the value and say how to
// write it, and the caller adds what the value was for.
package input

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

type invalidError struct{ error }

func (e invalidError) Unwrap() error { return e.error }

// Invalid marks err as a mistake in the settings, the flags or a file. It returns nil for nil.
func Invalid(err error) error {
	if err == nil {
		return nil
	}
	return invalidError{err}
}

// Errorf is fmt.Errorf for an error that is marked as by Invalid.
func Errorf(format string, args ...any) error { return Invalid(fmt.Errorf(format, args...)) }

// IsInvalid reports whether err, or an error that it wraps, was marked by Invalid.
func IsInvalid(err error) bool { return errors.As(err, new(invalidError)) }

// Trim removes the white space and the pair of quotes that a shell, an
// env-file or a word processor may leave around a value.
func Trim(text string) string {
	text = strings.TrimFunc(text, isBlank)
	for _, pair := range [][2]string{{`"`, `"`}, {`'`, `'`}, {"“", "”"}, {"‘", "’"}} {
		inner, opened := strings.CutPrefix(text, pair[0])
		inner, closed := strings.CutSuffix(inner, pair[1])
		if opened && closed && !strings.Contains(inner, pair[1]) {
			return strings.TrimFunc(inner, isBlank)
		}
	}
	return text
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\u200b' || r == '\ufeff' }

// Quote returns text for an error message: in quotes, escaped and cut short.
func Quote(text string) string {
	const limit = 80
	if runes := []rune(text); len(runes) > limit {
		text = string(runes[:limit]) + "..."
	}
	return strconv.Quote(text)
}

// Bool reads true, yes, on or 1, and their opposites.
func Bool(text string) (bool, error) {
	switch strings.ToLower(Trim(text)) {
	case "true", "t", "yes", "y", "on", "1", "enabled":
		return true, nil
	case "false", "f", "no", "n", "off", "0", "disabled":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false; write one of those", Quote(text))
}

// Nearest returns the known word that word was most likely meant to be, or ""
// if none is close. Case does not count.
func Nearest(word string, known []string) string {
	word = strings.ToLower(word)
	best, bestDistance := "", len(word)/3+2
	for _, candidate := range known {
		lower := strings.ToLower(candidate)
		if len(word) > 2*len(lower)+8 {
			continue
		}
		d := editDistance(word, lower)
		if len(word) >= 4 && (strings.Contains(lower, word) || strings.Contains(word, lower)) {
			d = min(d, 2)
		}
		if d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}

// editDistance is the number of single-byte edits that turn a into b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// Plural writes "1 node" or "2 nodes".
func Plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
