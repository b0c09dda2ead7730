package mapping

// The package's tests are external, because they use package planfmt, which imports this one.

var GPUIndexes = gpuIndexes

func CheckPolicy(p Policy) error { return p.over(Policy{}).check() }
