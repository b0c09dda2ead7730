package gpu

import (
	"slices"
	"testing"
)

func TestParameterSizes(t *testing.T) {
	ptx := ptxComment.ReplaceAllString(`
// .entry scale(.param .u8 stale)
.visible .entry scale_all(.param .u16 other) {}
.visible .entry scale(
	.param .u64 .ptr .global .align 16 scale_param_0, /* (a) */
	.param .f32 scale_param_1, // a .param
	.param .align 8 .b8 scale_param_2[24]
) {}
.entry empty() {}
.entry bare .maxntid 32 {}
.entry textured(.param .texref t) {}
`, " ")
	for name, want := range map[string][]int{"scale": {8, 4, 24}, "scale_all": {2}, "empty": nil, "bare": nil} {
		if got, err := parameterSizes(ptx, name); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, %v; want %v", name, got, err, want)
		}
	}
	for _, name := range []string{"scal", "textured"} {
		if got, err := parameterSizes(ptx, name); err == nil {
			t.Errorf("%s: got %v, want an error", name, got)
		}
	}
}
