"""One HTML file about a run or a diff. Whatever came from a user's file passes through `charts.web.text`."""
