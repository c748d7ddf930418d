package natsconn

import (
	"cmp"
	"crypto/ed25519"
	"crypto/md5" // the broker derives reply subjects with it
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
)

const defaultCollective = "choria"

// loginToChoria logs in as a Choria client or server. The token is read now for
// its identity, which fixes the reply subjects, and again at each attempt.
func loginToChoria(opts *nats.Options, files config.Choria) error {
	token, err := readChoriaToken(files.JWTFile)
	if err != nil {
		return credentialsError(err)
	}
	opts.InboxPrefix = fmt.Sprintf("%s.reply.%x", cmp.Or(files.Collective, defaultCollective), md5.Sum([]byte(token.identity)))

	// nats.go calls UserJWT before TokenHandler, under the connection's lock.
	opts.UserJWT = func() (string, error) {
		fresh, err := readChoriaToken(files.JWTFile)
		if err == nil && !fresh.expires.IsZero() && time.Now().After(fresh.expires) {
			err = fmt.Errorf("the Choria token in %s expired at %s", files.JWTFile, fresh.expires.UTC().Format(time.RFC3339))
		}
		if err != nil {
			return "", credentialsError(err)
		}
		token = fresh
		return token.text, nil
	}
	opts.TokenHandler = func() string { return token.text }
	opts.SignatureCB = func(nonce []byte) ([]byte, error) {
		key, err := readChoriaKey(files.SeedFile)
		if err != nil {
			return nil, credentialsError(err)
		}
		return ed25519.Sign(key, nonce), nil
	}
	return nil
}

type choriaToken struct {
	text, identity string
	expires        time.Time
}

func readChoriaToken(file string) (choriaToken, error) {
	text, err := readText(file)
	if err != nil {
		return choriaToken{}, fmt.Errorf("choria.jwt_file: %w", err)
	}
	token := choriaToken{text: strings.TrimSpace(string(text))}
	var claims struct {
		jwt.RegisteredClaims
		Purpose  string `json:"purpose"`
		CallerID string `json:"callerid"`
		Identity string `json:"identity"`
	}
	// The broker checks the signature. The parser's error may quote the token.
	if _, _, err := jwt.NewParser().ParseUnverified(token.text, &claims); err != nil {
		return choriaToken{}, fmt.Errorf("choria.jwt_file: %s holds no JWT", file)
	}
	switch claims.Purpose {
	case "choria_client_id":
		token.identity = claims.CallerID
	case "choria_server":
		token.identity = claims.Identity
	}
	if token.identity == "" {
		return choriaToken{}, fmt.Errorf("choria.jwt_file: %s is neither a client's token with a callerid nor a server's with an identity", file)
	}
	if claims.ExpiresAt != nil {
		token.expires = claims.ExpiresAt.Time
	}
	return token, nil
}

func readChoriaKey(file string) (ed25519.PrivateKey, error) {
	text, err := readText(file)
	if err != nil {
		return nil, fmt.Errorf("choria.seed_file: %w", err)
	}
	seed, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil || len(seed) != ed25519.SeedSize {
		return nil, fmt.Errorf("choria.seed_file: %s does not hold %d bytes in hex", file, ed25519.SeedSize)
	}
	return ed25519.NewKeyFromSeed(seed), nil
}
