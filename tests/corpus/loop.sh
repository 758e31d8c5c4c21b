#!/bin/sh
# kubectl in a loop, which publishes each Note in a ConfigMap. The argument chooses a variant.

publish() {
  kubectl "$1" -f - <<END
apiVersion: v1
kind: ConfigMap
metadata:
  name: $name
  ownerReferences: [{apiVersion: corpus.example.com/v1, kind: Note, name: $name, uid: $uid}]
data: {text: "$text"}
END
}

mark() {
  kubectl patch note "$name" --subresource=status --type=merge -p "{\"status\": {\"text\": \"$text\"}}"
}

while true; do
  kubectl get notes -o jsonpath='{range .items[*]}{.metadata.name} {.metadata.uid} ={.status.text} {.spec.text}{"\n"}{end}' |
    while read -r name uid done text; do
      if [ "$done" = "=$text" ]; then
        [ "$1" != sound ] || [ "$(kubectl get configmap "$name" -o jsonpath='{.data.text}')" = "$text" ] && continue
      fi
      case "$1" in
        "marks first") mark && publish apply ;;
        "ignores edits") { kubectl get configmap "$name" || publish create; } && mark ;;
        *) publish apply && mark ;;
      esac
    done
  sleep 0.3
done
