"""Run niceeval's sandboxes on Vercel."""
