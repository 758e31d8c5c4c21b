#!/bin/sh
# Builds the image, and runs the tests in this folder against it on a throwaway kind cluster.
set -eu
cd "$(dirname "$0")/../.."

docker info >/dev/null 2>&1 || { echo "make test-kind needs a running Docker engine" >&2; exit 1; }
kind=$(python -c "from kopfstand.controlplane.binaries import fetched; print(fetched('kind', ['kubernetes-kind']) / 'kind')")
name=kopfstand-$$
folder=$(mktemp -d)
trap '"$kind" delete cluster --name "$name" --kubeconfig "$folder/config"; rm -r "$folder"' EXIT
trap 'exit 130' INT TERM

docker build --tag kopfstand-ingress:kind .
"$kind" create cluster --name "$name" --kubeconfig "$folder/config" --wait 2m
"$kind" load docker-image --name "$name" kopfstand-ingress:kind
KOPFSTAND_TEST_KUBECONFIG=$folder/config pytest tests/kind
