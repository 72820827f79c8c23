extends: default
rules:
  braces: { max-spaces-inside: 1 }
  document-start: disable
  line-length: { max: 120 }
