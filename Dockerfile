# Any image with Go, a shell and CA roots will do.
ARG BUILDER=golang:1.26

# Go cross-compiles, so the builder never runs under emulation.
FROM --platform=$BUILDPLATFORM $BUILDER AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -buildvcs=false \
    -ldflags "-s -w -X node-recycler/internal/cli.version=$VERSION" -o /node-recycler .

FROM scratch
ARG VERSION=dev
LABEL org.opencontainers.image.title="node-recycler" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /node-recycler /
USER 65532:65532
EXPOSE 9001
ENTRYPOINT ["/node-recycler"]
