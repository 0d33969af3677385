# The page's linters. Debian's ESLint cannot parse today's JavaScript, so npm fetches pinned ones.

NODE_TOOLS := $(BUILD)/node
NODE_BIN := $(NODE_TOOLS)/node_modules/.bin
PAGE_SCRIPTS := $(wildcard report/page/*.js)
PRETTIER = $(NODE_BIN)/prettier --log-level warn --print-width 100 --single-quote report/page

LINTERS += lint-page
.PHONY: lint-page format-page
lint: lint-page

$(NODE_TOOLS)/installed: $(addprefix tests/lint/,package.json package-lock.json eslint.config.mjs) \
                         | $(filter setup,$(MAKECMDGOALS))
	$(call say,NPM) cp $^ $(@D) && cd $(@D) && npm ci --silent --ignore-scripts && touch installed

lint-page: $(NODE_TOOLS)/installed
	@$(PRETTIER) --check
	@$(NODE_BIN)/eslint --config $(NODE_TOOLS)/eslint.config.mjs --max-warnings 0 $(PAGE_SCRIPTS)
	@$(NODE_BIN)/tsc --allowJs --checkJs --noEmit --strict --skipLibCheck --target es2022 \
	    --lib es2022,dom,dom.iterable $(PAGE_SCRIPTS)

format-page: $(NODE_TOOLS)/installed
	@$(PRETTIER) --write
