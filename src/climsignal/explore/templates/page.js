// Carries the form to Python as a query, and Python's text back. `exchange` and `countries` are Bokeh models.
const form = document.forms[0], byId = (id) => document.getElementById(id)
const say = (text) => { byId("message").textContent = text }

function query(part) {
  const fields = new URLSearchParams()
  for (const field of part.elements) {
    if (field.type == "checkbox") {
      const boxes = [...part.querySelectorAll(`[name=${field.name}]:checked`)]
      fields.set(field.name, boxes.map((box) => box.value))
    } else if (field.name && (field.type != "radio" || field.checked)) fields.set(field.name, field.value)
  }
  return fields.toString()
}

function send() {
  byId("unpin").hidden = byId("against").hidden = !form.pinned.value
  byId("status").dataset.state = "waiting"
  exchange.request = {query: query(form), number: (exchange.request.number ?? 0) + 1}
}

function choose(field, value) {
  field.value = value
  field.dispatchEvent(new Event("change", {bubbles: true}))
}

async function upload(input) {
  const [file] = input.files
  if (file.size > input.dataset.mostBytes) return say(`${file.name} is over ${input.dataset.most}. Give it with --forcing.`)
  const answer = await fetch(`table?${new URLSearchParams({name: file.name})}`, {method: "POST", body: file})
  if (!answer.ok) return say(await answer.text())
  const scenarios = Object.entries(await answer.json())
  for (const [value, label] of scenarios) {
    if (![...form.scenario].some((option) => option.value == value)) form.scenario.add(new Option(label, value))
  }
  choose(form.scenario, scenarios[0][0])
}

function showNumbers() {
  for (const output of form.querySelectorAll("output")) {
    const value = Number(byId(output.htmlFor).value), span = Number(output.dataset.span)
    output.value = span ? `${value}–${value + span}` : value
  }
}

form.onsubmit = (event) => event.preventDefault()
form.oninput = showNumbers
form.onchange = async ({target}) => {
  if (target.type != "file") return say(""), send()
  await upload(target)
  target.value = ""
}
byId("pin").onclick = () => choose(form.pinned, query(byId("pathway")))
byId("unpin").onclick = () => { byId("pin").focus(); choose(form.pinned, "") }

countries.selected.properties.indices.change.connect(() => {
  const hit = countries.selected.indices
  if (!hit.length) return
  // Outlines come largest first, so the last is the one that lies inside the others.
  choose(form.place, countries.data.name[Math.max(...hit)])
  countries.selected.indices = []
})

exchange.properties.reply.change.connect(() => {
  const {number, state, parts, message, address} = exchange.reply
  for (const [id, html] of Object.entries(parts ?? {})) byId(id).innerHTML = html
  if (address) {
    history.replaceState(null, "", `?${address}`)
    for (const link of document.querySelectorAll("a[download]")) link.href = `${link.download}?${address}`
    document.body.dataset.maps = exchange.reply.maps
  }
  if (number != exchange.request.number) return
  if (message) say(message)
  byId("status").dataset.state = state
})

cb_context.document?.on_event("connection_lost", () => say("The explorer has stopped. Start it again, and reload."))
showNumbers()
send()
