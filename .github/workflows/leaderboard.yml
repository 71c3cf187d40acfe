name: Leaderboard

on:
  pull_request:
    paths:
      - leaderboards/**
      - benchmark/**
      - .github/workflows/leaderboard.yml
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

# A deployment is never cut short, and an older one never follows a newer one.
concurrency:
  group: leaderboard-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # This runs a pull request's code, so it gets no secret and can only read.
  verify:
    name: Verify the entries and their pages
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Install
        run: pip install .
      - name: Verify every entry
        run: python -m benchmark leaderboard verify
      - name: Check that the pages are what the entries give
        run: python -m benchmark leaderboard build --check
      # On a pull request, this is a preview to download.
      - uses: actions/upload-pages-artifact@v5
        with:
          path: leaderboards

  # This may write, so it runs none of the repository's code.
  publish:
    name: Publish the pages
    if: github.event_name != 'pull_request' && github.ref == 'refs/heads/main'
    needs: verify
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v5
