name: Release

on:
  pull_request:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install pillow "pytest-onnx2tf @ git+$SOURCE"
        env:
          # The package is on no index. Set this repository variable to its git URL and a commit: https://...@COMMIT
          SOURCE: ${{ vars.PYTEST_ONNX2TF_SOURCE }}
      - name: Export
        run: python export.py
      - name: Convert
        run: python convert.py
      - name: Check
        run: pytest --onnx2tf-markdown=reports/summary.md --onnx2tf-html=reports/parity.html --junitxml=reports/junit.xml
      - name: Summarize
        if: ${{ !cancelled() && hashFiles('reports/summary.md') != '' }}
        run: cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: reports/
      - uses: actions/upload-artifact@v4
        with:
          name: tflite
          path: dist/

  publish:
    if: startsWith(github.ref, 'refs/tags/')
    needs: gate
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      # The very files that were checked, not a second conversion.
      - uses: actions/download-artifact@v4
        with:
          name: tflite
          path: dist/
      - name: Publish
        run: gh release create "$GITHUB_REF_NAME" dist/*.tflite --repo "$GITHUB_REPOSITORY" --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
