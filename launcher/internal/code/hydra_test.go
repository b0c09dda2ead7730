package code

import (
	"slices"
	"strings"
	"testing"
)

func TestHydraConfigs(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"src/train.py":  "import hydra\n@hydra.main(\n    version_base=None, config_path='../conf', config_name='train.yaml'\n)\ndef main(cfg): pass",
		"src/plain.py":  "# @hydra.main(config_path='../conf', config_name='train')",
		"src/nested.py": "import train",
		"conf/train.yaml": "# the main one\r\ndefaults:\r\n  - _self_\r\n  - model: small # or large\r\n\r\n  - optional local: default\r\n" +
			"  - experiment: null\r\nname: eval\r\n",
		"conf/eval.yaml": "", "conf/local/default.yaml": "", "conf/model/large.yaml": "", "conf/optimizer/sgd.yaml": "",
		"conf/model/small.yaml":       "defaults: [layers/conv]",
		"conf/experiment/long.yaml":   "defaults:\n- override /optimizer: adam",
		"conf/optimizer/adam.yaml":    "defaults:\n- /train",
		"conf/model/layers/conv.yaml": "",
	})
	const usual = "model/layers/conv model/small train"
	for line, want := range map[string]string{
		"src/train.py":                    usual,
		"src/nested.py lr=0.1":            usual,
		"src/train.py experiment=long":    "experiment/long model/layers/conv model/small optimizer/adam train",
		"src/train.py --config-name eval": "eval " + usual,
		"src/plain.py":                    "",
	} {
		var got []string
		for _, name := range modulesOf(dir, nil, strings.Fields("python3 "+line)...) {
			if config, isConfig := strings.CutSuffix(name, ".yaml"); isConfig {
				got = append(got, strings.TrimPrefix(config, "src/../conf/"))
			}
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
