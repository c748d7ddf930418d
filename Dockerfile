# docker build --build-arg VERSION="$(packaging/version.sh)" -t sr .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /image/usr/bin/sr ./cmd/sr \
 && install -D -m 0644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && install -d -m 1777 /image/tmp \
 && install -d -m 0700 -o 65534 -g 65534 /image/var/lib/stream-replicator

FROM scratch
COPY --from=build /image /
USER 65534:65534
ENTRYPOINT ["/usr/bin/sr"]
CMD ["replicate", "--config", "/etc/stream-replicator/sr.yaml"]
