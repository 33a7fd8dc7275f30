{{- /* The template of every bootstrap chart. Without the key it leaves out what is encrypted, and installs the rest. */}}
{{- range $path, $_ := .Files.Glob "objects/*" }}
---
{{ $.Files.Get $path }}
{{- end }}
{{- $key := .Values.deliveryKey | default "" | toString }}
{{- if eq (sha256sum $key) (.Files.Get "fingerprint") }}
  {{- range $path, $_ := .Files.Glob "encrypted/*" }}
---
{{ $.Files.Get $path | decryptAES (b64dec $key) }}
  {{- end }}
{{- end }}
