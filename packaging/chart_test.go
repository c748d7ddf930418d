//go:build integration

package packaging_test

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

const (
	chart     = "helm/sr"
	allValues = "testdata/values.yaml"
)

// program takes a program from its variable, such as KUBE_APISERVER, or else from the PATH, or else from conda-forge.
func program(t *testing.T, name, condaSpec string) string {
	t.Helper()
	if path := os.Getenv(strings.ToUpper(strings.ReplaceAll(name, "-", "_"))); path != "" {
		return path
	}
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	return filepath.Join(servertest.Conda(t, condaSpec), "bin", name)
}

// helm keeps away from the user's own clusters and settings.
func helm(t *testing.T, args ...string) *srtest.Process {
	t.Helper()
	home := t.TempDir()
	env := []string{"KUBECONFIG=" + filepath.Join(home, "none"), "HELM_CACHE_HOME=" + home, "HELM_CONFIG_HOME=" + home, "HELM_DATA_HOME=" + home}
	process := srtest.Start(t, env, program(t, "helm", "kubernetes-helm=4.2.0"), args...)
	process.Wait()
	return process
}

// object is a rendered manifest, with the fields that the tests look at.
type object struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	StringData map[string]string `yaml:"stringData"`
	Spec       struct {
		Groups   []struct{ Rules []struct{ Alert string } }
		Template struct {
			Metadata struct{ Annotations map[string]string }
			Spec     yaml.Node
		}
	}
	text []byte
}

// render gives the chart's objects by kind.
func render(t *testing.T, args ...string) map[string]object {
	t.Helper()
	rendered := helm(t, append([]string{"template", "1.east", chart}, args...)...)
	if rendered.Wait() != 0 {
		t.Fatal(rendered.Output())
	}
	objects := map[string]object{}
	for documents := yaml.NewDecoder(strings.NewReader(rendered.Stdout())); ; {
		var document yaml.Node
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects
		}
		natstest.Must(t, err)
		var o object
		natstest.Must(t, document.Decode(&o))
		o.text, err = yaml.Marshal(&document)
		natstest.Must(t, err)
		objects[o.Kind] = o
	}
}

// documentedValues returns a file with the manual's example.
func documentedValues(t *testing.T) string {
	page, err := os.ReadFile("../docs/kubernetes.md")
	natstest.Must(t, err)
	return srtest.File(t, "values.yaml", string(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1]))
}

func TestIntegrationChartRendersAnElectedFleet(t *testing.T) {
	var programs srtest.Builder
	defer programs.Remove()
	t.Setenv("CENTRAL_PASSWORD", "x")
	for _, values := range []string{documentedValues(t), allValues} {
		if lint := helm(t, "lint", "--strict", chart, "-f", values); lint.Wait() != 0 {
			t.Error(lint.Output())
		}
		file := srtest.File(t, "sr.yaml", render(t, "-f", values)["Secret"].StringData["sr.yaml"])
		run(t, programs.SR(t), "check", "--offline", "--config", file)
		cfg, err := config.Load(file)
		natstest.Must(t, err)
		if cfg.MonitorPort == 0 || cfg.Heartbeats != nil && !cfg.Heartbeats.LeaderElection {
			t.Errorf("%s gives %+v", values, cfg)
		}
		for _, flow := range cfg.Streams {
			if flow.LeaderElectionName == "" {
				t.Errorf("the flow of %s is not elected", flow.Stream)
			}
		}
	}
}

func TestIntegrationChartReplacesPodsForANewConfiguration(t *testing.T) {
	checksum := func(change string) string {
		return render(t, "-f", allValues, "--set", change)["Deployment"].Spec.Template.Metadata.Annotations["checksum/config"]
	}
	if before := checksum("replicas=3"); before != checksum("replicas=5") || before == checksum("config.loglevel=debug") {
		t.Error("the checksum does not follow the configuration alone")
	}
}

func TestIntegrationChartHasTheAlertsOnRequest(t *testing.T) {
	if objects := render(t, "-f", documentedValues(t)); len(objects) != 4 {
		t.Errorf("there are %d objects by default", len(objects))
	}
	alerts, err := os.ReadFile("monitoring/alerts.yml")
	natstest.Must(t, err)
	groups := render(t, "-f", allValues)["PrometheusRule"].Spec.Groups
	if len(groups) != 1 || len(groups[0].Rules) != strings.Count(string(alerts), "- alert:") {
		t.Errorf("the rules are %v", groups)
	}
}

func TestIntegrationChartRefusesWhatCouldNotRun(t *testing.T) {
	values := documentedValues(t)
	for change, want := range map[string]string{
		"image.repository=":                         "image.repository is required",
		"config.name=":                              "config.name is required",
		"replicaCount=2":                            "replicaCount",
		"config.monitor_host=127.0.0.1":             "probes",
		"config.State_Store=/var/lib/sr":            "state_store is /var/lib/sr",
		"config.streams[0].dead_letter.file=/tmp/x": "dead_letter.file is /tmp/x",
	} {
		if refusal := helm(t, "template", chart, "-f", values, "--set", change); refusal.Wait() == 0 || !strings.Contains(refusal.Output(), want) {
			t.Errorf("%s gives %.500s", change, refusal.Output())
		}
	}
}
