//go:build integration

package packaging_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

// apiServer is a Kubernetes API server on loopback, with no nodes and no controllers.
type apiServer struct {
	t                   *testing.T
	url, token, certDir string
}

func startEtcd(t *testing.T) (url string) {
	url, peers := "http://"+natstest.FreeAddr(t), "http://"+natstest.FreeAddr(t)
	servertest.Start(t, servertest.Program{
		Path: program(t, "etcd", "etcd=3.4.16"), Dir: servertest.Folder(t), Ready: servertest.Answers(url + "/health"),
		Args: []string{
			"--listen-client-urls", url, "--advertise-client-urls", url,
			"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default=" + peers,
		},
	})
	return url
}

func startAPIServer(t *testing.T) *apiServer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	natstest.Must(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	natstest.Must(t, err)
	keyFile := srtest.File(t, "accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))

	path, etcd, port := program(t, "kube-apiserver", "kubernetes-server=1.34.3"), startEtcd(t), natstest.FreePort(t)
	s := &apiServer{t: t, url: fmt.Sprint("https://127.0.0.1:", port), token: rand.Text(), certDir: servertest.Folder(t)}
	servertest.Start(t, servertest.Program{
		Path: path, Dir: s.certDir,
		Args: []string{
			"--etcd-servers", etcd, "--cert-dir", s.certDir, "--secure-port", fmt.Sprint(port),
			"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none",
			"--token-auth-file", srtest.File(t, "tokens.csv", s.token+",admin,1,system:masters\n"), "--authorization-mode", "RBAC",
			"--service-account-issuer", s.url, "--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile,
			"--disable-admission-plugins", "ServiceAccount", // only a controller makes the default account
		},
		Ready: func() bool { return s.call(http.MethodGet, "/api/v1/namespaces/default", "") == nil },
	})
	return s
}

// call sends YAML. An unknown field is an error.
func (s *apiServer) call(method, path, body string) error {
	certificates, err := os.ReadFile(filepath.Join(s.certDir, "apiserver.crt"))
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificates)
	client := http.Client{Timeout: natstest.Patience, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots}}}

	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path+"?fieldValidation=Strict", strings.NewReader(body))
	natstest.Must(s.t, err)
	request.Header.Set("Authorization", "Bearer "+s.token)
	request.Header.Set("Content-Type", "application/yaml")
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return err
}

// addOperatorKind stands in for one of the Prometheus Operator's definitions.
func (s *apiServer) addOperatorKind(kind string) {
	plural := strings.ToLower(kind) + "s"
	natstest.Must(s.t, s.call(http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {plural: %[1]s, kind: %[2]s}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, plural, kind)))
	natstest.Eventually(s.t, natstest.Patience, kind, func() bool {
		return s.call(http.MethodGet, "/apis/monitoring.coreos.com/v1/"+plural, "") == nil
	})
}

func (s *apiServer) create(namespace, apiVersion, kind, text string) error {
	group := "/apis/" + apiVersion
	if apiVersion == "v1" {
		group = "/api/v1"
	}
	return s.call(http.MethodPost, group+"/namespaces/"+namespace+"/"+strings.ToLower(kind)+"s", text)
}

func TestIntegrationChartIsAcceptedByAnAPIServer(t *testing.T) {
	s := startAPIServer(t)
	s.addOperatorKind("ServiceMonitor")
	s.addOperatorKind("PrometheusRule")
	for namespace, values := range map[string]string{"documented": documentedValues(t), "all": allValues} {
		natstest.Must(t, s.call(http.MethodPost, "/api/v1/namespaces",
			"apiVersion: v1\nkind: Namespace\nmetadata: {name: "+namespace+", labels: {pod-security.kubernetes.io/enforce: restricted}}"))
		objects := render(t, "-f", values, "--namespace", namespace)
		for _, o := range objects {
			natstest.Must(t, s.create(namespace, o.APIVersion, o.Kind, string(o.text)))
		}

		// The standard is enforced on pods, and no controller is here to make one.
		spec := objects["Deployment"].Spec.Template.Spec
		text, err := yaml.Marshal(map[string]*yaml.Node{"spec": &spec})
		natstest.Must(t, err)
		pod := "apiVersion: v1\nkind: Pod\nmetadata: {generateName: sr-}\n" + string(text)
		natstest.Must(t, s.create(namespace, "v1", "Pod", pod))
		err = s.create(namespace, "v1", "Pod", strings.Replace(pod, "runAsNonRoot: true", "runAsNonRoot: false", 1))
		if err == nil || !strings.Contains(err.Error(), "violates PodSecurity") {
			t.Errorf("a pod that may be root gives %v", err)
		}
	}
}
