package couchbasetest

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"
)

const (
	salt       = "a pinch"
	iterations = 16
)

// login is the server's side of SASL: PLAIN, and SCRAM-SHA512 as in RFC 5802.
type login struct {
	// user is set once it has been proved.
	user string
	// claimed and exchanged are SCRAM's user name and its messages so far.
	claimed, exchanged string
}

func isAccount(name string) bool { return name == User || name == Reader }

func (l *login) begin(request packet) packet {
	switch string(request.key) {
	case "PLAIN":
		if parts := strings.Split(string(request.value), "\x00"); len(parts) == 3 && isAccount(parts[1]) && parts[2] == Password {
			l.user = parts[1]
			return packet{}
		}
	case "SCRAM-SHA512":
		first := strings.TrimPrefix(string(request.value), "n,,")
		name, nonce, _ := strings.Cut(first, ",")
		challenge := fmt.Sprintf("%s%s,s=%s,i=%d", nonce, rand.Text(), base64.StdEncoding.EncodeToString([]byte(salt)), iterations)
		l.claimed, l.exchanged = strings.TrimPrefix(name, "n="), first+","+challenge
		return packet{status: statusAuthContinue, value: []byte(challenge)}
	}
	return packet{status: statusAuthError}
}

func (l *login) finish(request packet) packet {
	final, proof, _ := strings.Cut(string(request.value), ",p=")
	transcript := l.exchanged + "," + final
	salted, err := pbkdf2.Key(sha512.New, Password, []byte(salt), iterations, sha512.Size)
	clientKey := sign(salted, "Client Key")
	storedKey := sha512.Sum512(clientKey)
	subtle.XORBytes(clientKey, clientKey, sign(storedKey[:], transcript))
	if err != nil || !isAccount(l.claimed) || proof != base64.StdEncoding.EncodeToString(clientKey) {
		return packet{status: statusAuthError}
	}
	l.user = l.claimed
	return packet{value: []byte("v=" + base64.StdEncoding.EncodeToString(sign(sign(salted, "Server Key"), transcript)))}
}

func sign(key []byte, text string) []byte {
	mac := hmac.New(sha512.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}
