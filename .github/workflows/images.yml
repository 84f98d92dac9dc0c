# Builds every image on each change. On a tag it also pushes them to the repository variable IMAGE_REGISTRY
# (HOST/PATH), with the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: Images

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  image:
    strategy:
      fail-fast: false
      matrix:
        framework: [tensorflow, pytorch]
        image:
          - server-amd64
          - server-arm64
          - cpu-amd64
          - cpu-arm64
          - cuda-amd64
          - evaluate-amd64
          - evaluate-arm64
          - jetson-r32.7
          - jetson-r35
          - jetson-r36.2
          - jetson-r36.4
        include:
          - {framework: pytorch, image: cuda-pascal-amd64}
          - {framework: pytorch, image: jetson-r38}
          - {framework: pytorch, image: jetson-r39}
    runs-on: ${{ endsWith(matrix.image, 'amd64') && 'ubuntu-24.04' || 'ubuntu-24.04-arm' }}
    timeout-minutes: 90
    env:
      IMAGE: ${{ matrix.image }}
      FRAMEWORK: ${{ matrix.framework }}
      REGISTRY: ${{ vars.IMAGE_REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for NVIDIA's libraries
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - run: pip install --constraint locks/dev.txt .
      - if: github.ref_type != 'tag'
        run: fleet build --image "$IMAGE" --set "framework=$FRAMEWORK"
      - if: github.ref_type == 'tag'
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          : "${REGISTRY:?Set the repository variable IMAGE_REGISTRY}"
          printenv REGISTRY_PASSWORD | docker login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}"
          fleet build --image "$IMAGE" --set "framework=$FRAMEWORK" --set "build.registry=$REGISTRY"
