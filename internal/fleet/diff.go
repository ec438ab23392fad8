package fleet

// Diff compares two snapshots of the same cache. A Node that has not changed has the same pointer in both.
func Diff(before, after []*Node) (changed []*Node, gone []string) {
	for len(before) > 0 || len(after) > 0 {
		same := 0
		for same < min(len(before), len(after)) && before[same] == after[same] {
			same++
		}
		switch {
		case same > 0:
			before, after = before[same:], after[same:]
		case len(after) == 0 || len(before) > 0 && before[0].Name < after[0].Name:
			gone, before = append(gone, before[0].Name), before[1:]
		case len(before) == 0 || after[0].Name < before[0].Name:
			changed, after = append(changed, after[0]), after[1:]
		default:
			changed, before, after = append(changed, after[0]), before[1:], after[1:]
		}
	}
	return changed, gone
}
