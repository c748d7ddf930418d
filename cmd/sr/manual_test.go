package main

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// manualPage is README.md, CHANGELOG.md or a page under docs/.
type manualPage struct {
	// prose has a blank line for each line of a code block.
	prose  []string
	blocks []codeBlock
}

type codeBlock struct {
	language, text string
	line           int
}

func readManual(t *testing.T) map[string]manualPage {
	t.Helper()
	pages := map[string]manualPage{}
	for _, pattern := range []string{"../../*.md", "../../docs/*.md", "../../docs/*/*.md"} {
		paths, err := filepath.Glob(pattern)
		natstest.Must(t, err)
		for _, path := range paths {
			pages[path] = readManualPage(t, path)
		}
	}
	return pages
}

func readManualPage(t *testing.T, path string) (page manualPage) {
	t.Helper()
	text, err := os.ReadFile(path)
	natstest.Must(t, err)
	var open *codeBlock
	for line := range strings.Lines(string(text)) {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			open = &codeBlock{language: language, line: len(page.prose) + 1}
		case fence:
			page.blocks, open = append(page.blocks, *open), nil
		case open != nil:
			open.text += line
		default:
			page.prose = append(page.prose, line)
			continue
		}
		page.prose = append(page.prose, "")
	}
	if open != nil {
		t.Errorf("%s:%d: the code block has no end", path, open.line)
	}
	return page
}

func TestEveryConfigurationInTheManualLoads(t *testing.T) {
	configs := map[string]string{}
	for path, page := range readManual(t) {
		for _, block := range page.blocks {
			isChartValues := strings.HasPrefix(block.text, "# values.yaml") // which the chart's own test renders
			if (block.language == "yaml" || block.language == "yml") && !isChartValues {
				configs[fmt.Sprintf("%s:%d", path, block.line)] = block.text
			}
		}
	}
	if len(configs) == 0 {
		t.Fatal("the manual has no configuration")
	}
	for _, path := range []string{"../../config.yaml.example", "../../packaging/sr.yaml"} {
		text, err := os.ReadFile(path)
		natstest.Must(t, err)
		configs[path] = string(text)
	}

	for where, text := range configs {
		for _, variable := range regexp.MustCompile(`\$\{(\w+)\}`).FindAllStringSubmatch(text, -1) {
			t.Setenv(variable[1], "placeholder-"+strings.ToLower(variable[1]))
		}
		if _, err := config.Parse(where, []byte(text), connectors()...); err != nil {
			t.Error(err)
		}
	}
}

// anchors are the fragments that lead to a page's headings, as GitHub makes them.
func (p manualPage) anchors() (anchors []string) {
	dropped := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, line := range p.prose {
		if strings.HasPrefix(line, "#") {
			title := strings.ToLower(strings.TrimSpace(strings.TrimLeft(line, "#")))
			anchors = append(anchors, strings.ReplaceAll(dropped.ReplaceAllString(title, ""), " ", "-"))
		}
	}
	return anchors
}

func TestEveryRelativeLinkInTheManualResolves(t *testing.T) {
	code, link := regexp.MustCompile("`[^`]*`"), regexp.MustCompile(`(?:\]\(|^\[[^]]+\]: )([^)\s]+)`)
	pages, checked := readManual(t), 0
	for path, page := range pages {
		for i, line := range page.prose {
			for _, found := range link.FindAllStringSubmatch(code.ReplaceAllString(line, ""), -1) {
				to, err := url.Parse(found[1])
				natstest.Must(t, err)
				if to.IsAbs() {
					continue
				}
				checked++
				file := path
				if to.Path != "" {
					file = filepath.Join(filepath.Dir(path), to.Path)
				}
				if _, err := os.Stat(file); err != nil {
					t.Errorf("%s:%d: %v", path, i+1, err)
				} else if to.Fragment != "" && !slices.Contains(pages[file].anchors(), to.Fragment) {
					t.Errorf("%s:%d: %s has no heading for #%s", path, i+1, file, to.Fragment)
				}
			}
		}
	}
	if checked == 0 {
		t.Error("the manual has no links")
	}
}
