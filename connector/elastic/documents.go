package elastic

import "github.com/streamreplicator/sr/connector"

var _ connector.Documenter = (*Settings)(nil)

// Documents implements [connector.Documenter].
func (s *Settings) Documents(from connector.Origin) connector.Documents {
	indices := s.Index.Chooser("index")
	documents := s.Keys(from, indices.Shares).Documents(indices)
	documents.Versioned = true
	return documents
}
