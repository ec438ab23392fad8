package input

import (
	"bytes"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrTooLarge means that a file is larger than the limit given to ReadText.
var ErrTooLarge = errors.New("it is larger than the limit")

// ReadText reads at most limit bytes of UTF-8, or of UTF-16 with a byte order mark. It returns UTF-8
// with no byte order marks and "\n" line ends. A byte that is not valid becomes utf8.RuneError.
func ReadText(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, ErrTooLarge
	}
	// BOMOverride passes on invalid bytes after the mark of UTF-8, so the decoder comes after it.
	data, _, err = transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), unicode.UTF8.NewDecoder()), data)
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("it is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8")
	}
	// Files that were joined have a byte order mark in the middle too.
	for _, change := range [][2]string{{"\ufeff", ""}, {"\r\n", "\n"}, {"\r", "\n"}} {
		if bytes.Contains(data, []byte(change[0])) { // a file of nodes can be too large to copy for nothing
			data = bytes.ReplaceAll(data, []byte(change[0]), []byte(change[1]))
		}
	}
	return data, nil
}

// YAMLEntries counts the signs that can begin a value in YAML. The library needs hundreds of bytes
// for each value, so it would be too late to count the values once it has parsed them.
func YAMLEntries(data []byte) int {
	entries := 0
	for _, sign := range []string{"\n", "\u0085", "\u2028", "\u2029", ",", "[", "{", "- ", "? "} {
		entries += bytes.Count(data, []byte(sign))
	}
	return entries
}
