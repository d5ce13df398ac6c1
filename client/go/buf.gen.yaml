version: v2
managed:
  enabled: true
  override:
    - file_option: go_package
      value: bitraster/pb
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=bitraster
inputs:
  - directory: ../..
