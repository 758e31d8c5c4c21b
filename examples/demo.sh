#!/bin/sh
# The greeter from start to finish. Run it under `kopfstand cluster --`, as `make demo` does.
set -eu
cd "$(dirname "$0")"

show() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

show 'kopfstand crds greeter.py | kubectl apply -f -'
kubectl wait --for=condition=Established crd/greetings.demo.example.com >/dev/null

show 'kopf run -A greeter.py &'
operator=$!
trap 'kill "$operator"; wait "$operator"' EXIT
trap 'exit 130' INT TERM

show 'kubectl apply -f greeting.yaml'
show 'kubectl wait --for=condition=Ready greeting/hello'
show "kubectl patch greeting/hello --type=merge -p '{\"spec\": {\"who\": \"Kubernetes\"}}'"
show 'kubectl wait --for=condition=Ready greeting/hello'
show 'kubectl get greetings'
show 'kopfstand owners greeting/hello'

show 'kubectl delete configmap/hello --wait=false'
show 'kubectl wait --for=create configmap/hello'
show "kubectl get configmap/hello -o jsonpath='{.data.text}{\"\\n\"}'"
echo
