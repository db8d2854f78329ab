"""The console's pages, in `static`: plain JavaScript modules, with no build step."""
