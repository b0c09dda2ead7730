package options

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textfile"
)

// maxAppPrograms makes gorun refuse quickly a large file that is not an app file.
const maxAppPrograms = 100_000

// parseAppFile reads the file of --app, in which each line has flags and a program. The command line's flags hold for all lines.
func (p *parser) parseAppFile() error {
	path := p.appFile
	if len(p.sections) > 1 || len(p.sections[0].args) > 0 {
		return fmt.Errorf("the programs are in %s, so give none on the command line", path)
	}
	text, err := load(p.Files, path, readText)
	if err != nil {
		return err
	}
	common := p.sections[0]
	p.sections, p.hosts.forApp = nil, common.hosts
	var words []string
	for number, line := range textfile.Lines(text + "\n\n") { // the empty line ends a last line that is continued
		line, continued := strings.CutSuffix(line, `\`)
		words = append(words, strings.FieldsFunc(line, textfile.IsBlank)...)
		if continued {
			continue
		}
		if err := p.parseAppLine(words, common); err != nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		}
		words = nil
	}
	if len(p.sections) == 0 {
		return fmt.Errorf("%s: no programs are listed", path)
	}
	return nil
}

func (p *parser) parseAppLine(words []string, common section) error {
	path := p.appFile
	for len(words) > 0 {
		if words[0] == ":" { // Hydra's files may have one between lines too
			words = words[1:]
			continue
		}
		p.sections = append(p.sections, section{ranks: common.ranks, hostfile: common.hostfile, env: slices.Clip(common.env), dir: common.dir})
		rest, err := p.parseFlags(words)
		p.section().args, words, _ = cutProgram(rest)
		switch {
		case err != nil:
			return err
		case p.Info != "" || p.appFile != path:
			return errors.New("that flag belongs on the command line")
		case len(p.section().args) == 0:
			return errors.New("want flags and then a program")
		case len(p.sections) > maxAppPrograms:
			return fmt.Errorf("more than the limit of %d programs", maxAppPrograms)
		}
	}
	return nil
}
