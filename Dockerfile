ARG NODE=24

# The full image has the compiler that SQLite's addon needs where no prebuilt one can be had.
FROM node:${NODE}-bookworm AS build
WORKDIR /opt/legate
COPY . .
# `npm ci` builds too, through the `prepare` script.
RUN npm ci --engine-strict && npm prune --omit=dev --ignore-scripts

FROM node:${NODE}-bookworm-slim
ENV NODE_ENV=production
COPY --from=build /opt/legate/package.json /opt/legate/
COPY --from=build /opt/legate/node_modules /opt/legate/node_modules
COPY --from=build /opt/legate/dist /opt/legate/dist
RUN ln -s /opt/legate/dist/src/cli/main.js /usr/local/bin/legate && install -d -o node -g node -m 700 /data
# The user `node`, by number, so that an orchestrator can see that it is not root.
USER 1000:1000
WORKDIR /data
EXPOSE 7420
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
  CMD ["node", "-e", "fetch('http://127.0.0.1:7420/readyz').then((r) => process.exit(r.ok ? 0 : 1), () => process.exit(1))"]
ENTRYPOINT ["legate"]
CMD ["serve"]
